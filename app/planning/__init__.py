"""Decides what a job or an evaluation will do, from its request and its files. It needs no database or server."""
