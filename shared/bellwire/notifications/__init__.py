"""Notification types, their rendering, their queues and the inbox."""
