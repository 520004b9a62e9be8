"""Starts, finds and watches the service's processes, and says where their work runs."""
