"""Elementwise operators, with neighbours fused into one pass."""
