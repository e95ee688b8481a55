"""Budgets for serving and learning."""
