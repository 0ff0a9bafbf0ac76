"""Operators that work along axes: sums, softmax, norms and searches."""
