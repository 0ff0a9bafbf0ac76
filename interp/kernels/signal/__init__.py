"""Spectra and the audio front end."""
