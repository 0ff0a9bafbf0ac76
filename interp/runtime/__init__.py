"""Prepares, plans and runs subgraphs. Nothing here knows an operator by name."""
