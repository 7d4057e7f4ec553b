"""A semaphore in the database that limits how many instances drain a queue at once."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import Engine

from bellwire.db.queries import load_queries
from bellwire.notifications.queues import Queue

SQL = load_queries(__file__)


@contextmanager
def acquire_worker_slot(
    engine: Engine, queue: Queue, slot_count: int, lease_seconds: float
) -> Iterator[bool]:
    """Yield whether one of the queue's `slot_count` slots was free, and hold it for the block."""
    parameters = {"queue": queue.name, "worker_id": secrets.randbits(63)}
    with engine.begin() as db:
        limits = {"slot_count": slot_count, "lease_seconds": lease_seconds}
        is_acquired = db.scalar(SQL["acquire_slot"], parameters | limits) is not None
    try:
        yield is_acquired
    finally:
        with engine.begin() as db:
            db.execute(SQL["release_slot"], parameters)
