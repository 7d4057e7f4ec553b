"""Postgres connections, error classification, the database clock and named queries."""
