"""The steps of a round. Each takes a candidate, and returns a candidate."""
