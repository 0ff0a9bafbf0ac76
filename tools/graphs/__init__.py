"""Seeded whole models and sequences of API calls, on which every runtime must agree."""
