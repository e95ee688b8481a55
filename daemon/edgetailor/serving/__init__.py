"""A frame's path from the socket to its answer. Nothing here imports torch."""
