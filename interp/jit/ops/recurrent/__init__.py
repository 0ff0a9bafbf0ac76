"""Compiled recurrence: one matrix product for all the inputs, then a native loop over time."""
