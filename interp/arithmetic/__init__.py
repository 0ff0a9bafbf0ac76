"""Integer arithmetic, and the profiles that choose among its variants."""
