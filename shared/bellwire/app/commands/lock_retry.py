"""Writes that release their pooled connection while another transaction holds their rows."""

import random
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from threading import Lock, Semaphore
from typing import TypeVar

from sqlalchemy import Connection, Engine
from sqlalchemy.exc import DBAPIError

from bellwire.db.errors import get_sqlstate
from bellwire.errors import BellwireError

T = TypeVar("T")

# Far below Postgres's deadlock_timeout of 1 second, so the write rolls back before the app's transaction can.
LOCK_TIMEOUT_MILLISECONDS = 25
RETRY_TIMEOUT_SECONDS = 2.0
MAX_RETRY_DELAY_SECONDS = 0.2
QUEUE_TIMEOUT_SECONDS = 25.0  # Behind writes with the same key that are not blocked.
BLOCKED_AFTER_SECONDS = 0.25
# A blocked write holds one of the server's 40 threads.
MAX_BLOCKED_WRITES = 16
MAX_BLOCKED_WRITES_PER_KEY = 8

_LOCK_SQLSTATES = ("55P03", "40P01")  # Lock timeout and deadlock.


class RowsLockedError(BellwireError):
    code = "unavailable"

    def __init__(self) -> None:
        super().__init__("Another transaction holds rows that this request writes. Retry after it has ended.")


@dataclass
class _WriteQueue:
    lock: Lock = field(default_factory=Lock)
    blocked_slots: Semaphore = field(default_factory=lambda: Semaphore(MAX_BLOCKED_WRITES_PER_KEY))
    write_count: int = 0
    blocked_at: float | None = None  # The monotonic time of the first lock timeout since the last commit.


_queues: dict[Hashable, _WriteQueue] = {}
_queues_lock = Lock()
_blocked_slots = Semaphore(MAX_BLOCKED_WRITES)


def run_write(
    engine: Engine, write: Callable[[Connection], T], key: Hashable | None, timeout_seconds: float
) -> T:
    """Run `write` in a transaction, and repeat it after a lock timeout for up to `timeout_seconds`.

    Writes with the same `key` run one at a time in this process, so they use one connection and do not time
    out on each other's locks. Raise `RowsLockedError` at the timeout, or if too many writes are blocked.
    """
    with _join_queue(object() if key is None else key) as queue, ExitStack() as stack:
        deadline, is_blocked = time.monotonic() + QUEUE_TIMEOUT_SECONDS, False

        def check_deadline(is_blocked_now: bool) -> None:
            nonlocal deadline, is_blocked
            if is_blocked_now and not is_blocked:
                deadline, is_blocked = time.monotonic() + timeout_seconds, True
                for slots in queue.blocked_slots, _blocked_slots:
                    if not slots.acquire(blocking=False):
                        raise RowsLockedError from None
                    stack.callback(slots.release)
            if time.monotonic() >= deadline:
                raise RowsLockedError from None

        while not queue.lock.acquire(timeout=LOCK_TIMEOUT_MILLISECONDS / 1000):
            blocked_at = queue.blocked_at
            check_deadline(blocked_at is not None and time.monotonic() - blocked_at > BLOCKED_AFTER_SECONDS)
        stack.callback(queue.lock.release)
        delay_seconds = LOCK_TIMEOUT_MILLISECONDS / 1000
        while True:
            try:
                with engine.begin() as db:
                    db.exec_driver_sql(f"set local lock_timeout = {LOCK_TIMEOUT_MILLISECONDS}")
                    result = write(db)
            except DBAPIError as error:
                if get_sqlstate(error) not in _LOCK_SQLSTATES:
                    raise
                queue.blocked_at = queue.blocked_at or time.monotonic()
                check_deadline(True)
            else:
                queue.blocked_at = None
                return result
            time.sleep(delay_seconds * random.uniform(0.5, 1))
            delay_seconds = min(2 * delay_seconds, MAX_RETRY_DELAY_SECONDS)


@contextmanager
def _join_queue(key: Hashable) -> Iterator[_WriteQueue]:
    with _queues_lock:
        queue = _queues.setdefault(key, _WriteQueue())
        queue.write_count += 1
    try:
        yield queue
    finally:
        with _queues_lock:
            queue.write_count -= 1
            if not queue.write_count:
                del _queues[key]
