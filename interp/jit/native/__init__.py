"""Compiles kernels, and runs a table of calls to them. Nothing here knows about models."""
