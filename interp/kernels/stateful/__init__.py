"""Operators that remember: resource variables, hash tables and random streams."""
