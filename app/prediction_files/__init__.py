"""Writes the file of an evaluation again, with a prediction and its confidence on each row."""
