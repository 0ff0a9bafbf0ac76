"""How often a model is right, or how far off it is, on data whose truth is known."""
