"""Push notifications, an inbox and reminders for any app whose data is in Postgres."""

from bellwire.client import notify

__all__ = ["notify"]
