"""The interval of a poll loop, which grows while nothing changes."""

MIN_POLL_INTERVAL_SECONDS = 0.1
MAX_POLL_INTERVAL_SECONDS = 1.0
POLL_BACKOFF_SECONDS = 30  # The idle time at which the interval reaches its maximum.


def compute_poll_interval(idle_seconds: float) -> float:
    """Return the seconds until the next poll, when the last change was `idle_seconds` ago."""
    fraction = min(idle_seconds / POLL_BACKOFF_SECONDS, 1)
    return max(MIN_POLL_INTERVAL_SECONDS, MAX_POLL_INTERVAL_SECONDS * fraction)
