"""Clients of the external services that deliver messages. No database access."""
