"""Operators that combine many elements along an axis."""
