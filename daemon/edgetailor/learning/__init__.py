"""Adaptation. The serving process imports only `process`, which loads no torch."""
