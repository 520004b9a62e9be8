"""Turns examples into a stored dataset of tokens."""
