"""Turns a file's bytes into records, rows of cells or documents."""
