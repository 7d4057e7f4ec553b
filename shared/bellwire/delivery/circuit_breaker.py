"""Stops a queue from sending every delivery to a provider that is down or over its quota."""

from sqlalchemy import Engine

from bellwire.channels.models import SendResult, SendStatus
from bellwire.db.queries import load_queries
from bellwire.notifications.queues import Queue

SQL = load_queries(__file__)

INITIAL_WINDOW = 50
FAILURE_THRESHOLD = 20  # Consecutive distinct users, since one user can exceed a per-device quota.


class CircuitBreaker:
    """Limits the sends in flight by additive increase and multiplicative decrease, and opens on failures."""

    def __init__(self, max_window: int) -> None:
        self._max_window = max_window
        self._min_window = min(max(max_window // 8, 1), FAILURE_THRESHOLD)
        self._failing_user_ids: set[str] = set()
        self.window = min(INITIAL_WINDOW, max_window)
        self.is_open = False
        self.retry_after_seconds = 0.0

    def record_result(self, user_id: str, result: SendResult) -> None:
        if result.status is SendStatus.RETRY:
            self._failing_user_ids.add(user_id)
            self.window = max(self.window * 9 // 10, self._min_window)
            self.retry_after_seconds = max(self.retry_after_seconds, result.retry_after_seconds)
            is_over_quota = result.is_throttled and result.retry_after_seconds > 0
            self.is_open |= is_over_quota or len(self._failing_user_ids) >= FAILURE_THRESHOLD
        elif not self.is_open:
            self._failing_user_ids.clear()
            self.window, self.retry_after_seconds = min(self.window + 1, self._max_window), 0


def pause_queue(
    engine: Engine, queue: Queue, retry_after_seconds: float, min_seconds: float, max_seconds: float
) -> None:
    """Stop all workers' claims for an exponential backoff, and for at least `retry_after_seconds`."""
    bounds = {"retry_after": retry_after_seconds, "min_seconds": min_seconds, "max_seconds": max_seconds}
    with engine.begin() as db:
        db.execute(SQL["pause_queue"], {"queue": queue.name, **bounds})
