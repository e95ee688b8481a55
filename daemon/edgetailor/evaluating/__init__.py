"""Offline scores and plots."""
