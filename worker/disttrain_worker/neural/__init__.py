"""Trains with PyTorch: the built-in tabular network, or the user's own function."""
