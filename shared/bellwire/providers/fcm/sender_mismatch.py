"""Distinguishes a token of another Firebase project from a wrong project setting.

FCM returns SENDER_ID_MISMATCH for both, so only its responses for other tokens tell them apart. The counts
are kept in memory, because they are valid only for the project that this process sends through.
"""

import time
from collections.abc import Iterator
from typing import NamedTuple

from bellwire.channels.base import CompletedSend
from bellwire.channels.models import SendStatus

MAX_HOLD_SECONDS = 2
MAX_TRACKED_DEVICES = 10_000


class Counts(NamedTuple):
    accepted_sends: int
    mismatched_devices: int


class SenderMismatchTracker:
    """Holds each mismatch until the concurrent sends complete, and then classifies it."""

    def __init__(self) -> None:
        self._accepted_count = self._mismatched_count = 0
        self._window_start = Counts(0, 0)
        self._baselines: dict[str, Counts] = {}  # By device id: the counts before its first mismatch.
        self._held: list[tuple[CompletedSend, Counts]] = []
        self._release_at = 0.0

    def start_window(self) -> None:
        """Exclude the responses so far from the evidence about devices that have not mismatched yet."""
        self._window_start = Counts(self._accepted_count, self._mismatched_count)

    def record_success(self, device_id: str) -> None:
        self._accepted_count += 1
        if self._baselines:
            self._baselines.pop(device_id, None)

    def hold_mismatch(self, completed: CompletedSend) -> None:
        delivery, device_id, _ = completed
        if device_id not in self._baselines:
            if len(self._baselines) == MAX_TRACKED_DEVICES:
                self._baselines.clear()
            self._baselines[device_id] = self._window_start
            self._mismatched_count += 1
        if not self._held:
            self._release_at = min(time.monotonic() + MAX_HOLD_SECONDS, delivery.claim.send_deadline)
        self._held.append((completed, self._baselines[device_id]))

    def release_results(self, is_idle: bool) -> Iterator[CompletedSend]:
        """Yield the held results, if no send is in flight (`is_idle`) or MAX_HOLD_SECONDS have passed."""
        if not self._held or not (is_idle or time.monotonic() > self._release_at):
            return
        held, self._held = self._held, []
        for (delivery, device_id, result), baseline in held:
            # One success is not enough: a wrong project, such as staging, can own a few of the tokens.
            accepted_count = self._accepted_count - baseline.accepted_sends
            is_foreign = accepted_count >= self._mismatched_count - baseline.mismatched_devices
            yield (
                delivery,
                device_id,
                result._replace(status=SendStatus.UNREGISTERED) if is_foreign else result,
            )
