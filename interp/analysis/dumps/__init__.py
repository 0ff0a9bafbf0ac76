"""Tensors that a device or `trace` saved: arrays, raw bytes, text, C source or a serial log."""
