"""The sandboxed Jinja environment for notification templates. No database or network access."""
