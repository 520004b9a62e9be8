"""Asks a model that is in memory. It needs no database, server or data directory."""
