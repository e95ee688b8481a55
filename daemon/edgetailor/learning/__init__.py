"""Adaptation. Only `messages` and `link` are imported by the serving process."""
