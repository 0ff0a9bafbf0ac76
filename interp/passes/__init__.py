"""Functions from plan to plan, which make steps that only the compiled backend can run."""
