"""User settings, devices and unsubscribe tokens."""
