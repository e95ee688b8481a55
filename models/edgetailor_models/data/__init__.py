"""Folders, splits and preprocessing."""
