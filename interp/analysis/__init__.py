"""Functions that look into models and runs, and return data."""
