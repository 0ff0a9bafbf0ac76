"""StableHLO's general forms of indexing and windows."""
