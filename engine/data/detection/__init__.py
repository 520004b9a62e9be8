"""Finds which task a file serves, with which columns and in which shape."""
