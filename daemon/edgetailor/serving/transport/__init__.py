"""Sockets, and what arrives on them."""
