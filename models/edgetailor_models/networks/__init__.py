"""The staged contract, and the networks that keep it."""
