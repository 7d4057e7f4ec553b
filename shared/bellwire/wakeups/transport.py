"""The interface between the wake-up scheduler and the platform that runs the workers."""

from datetime import datetime
from typing import Protocol

from bellwire.notifications.queues import Queue


class WakeupTransport(Protocol):
    """Any method may raise, and any wake-up may be lost or repeated."""

    def prepare_connection(self) -> None:
        """Import and authenticate ahead of the first wake-up."""

    def send_wakeup(self, queue: Queue) -> None:
        """Wake a worker of `queue` now."""

    def schedule_wakeup(self, queue: Queue, run_at: datetime) -> None:
        """Wake a worker of `queue` at `run_at`. Calls with the same arguments may share one wake-up."""

    def schedule_firing(self, run_at: datetime) -> None:
        """Fire the due schedule entries at `run_at`. Calls with the same time may share one wake-up."""
