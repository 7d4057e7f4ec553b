"""Shared benchmark infrastructure: processes, databases and mock servers, all on loopback."""
