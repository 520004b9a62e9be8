"""All that differs between tasks. Each has a file here, and a line in registry.py."""
