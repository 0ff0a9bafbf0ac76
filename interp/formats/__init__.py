"""Bytes to graph and back."""
