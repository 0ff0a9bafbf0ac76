"""Operators that call other subgraphs."""
