"""Seeded mutation of models, and trials of the results in capped child processes."""
