"""Lowerings: a package for each family of steps."""
