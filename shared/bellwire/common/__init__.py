"""Generic value types and parsers. No database or network access."""
