"""Staged networks, their training, and the bundle that carries one to a device."""
