"""Predicting links: holding some out, ranking them, and finding new ones."""
