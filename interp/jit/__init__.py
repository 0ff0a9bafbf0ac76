"""The optional compiled backend."""
