"""Pooling, resizing and the suppression of boxes."""
