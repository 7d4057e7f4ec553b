"""Recurrence rules and their occurrences. No database or network access."""
