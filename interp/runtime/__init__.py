"""Runs plans: the session, its bindings and state, and the loop over nodes."""
