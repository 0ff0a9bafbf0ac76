"""Loops, branches and resource variables."""
