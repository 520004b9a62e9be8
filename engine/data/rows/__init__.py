"""Turns records and rows of cells into examples."""
