"""Pooling, resizing and detection."""
