"""Adapts a blocking client library to the submit and poll methods of a Provider."""

import time
from collections.abc import Callable, Iterator
from concurrent import futures

from bellwire.channels.base import CompletedSend
from bellwire.channels.models import Delivery, SendResult, SendStatus


class ThreadedSender:
    def __init__(self, service_name: str, thread_count: int, timeout_seconds: float) -> None:
        self._timeout_result = SendResult(SendStatus.RETRY, f"no response from {service_name}: timed out")
        self._timeout_seconds = timeout_seconds
        self._executor = futures.ThreadPoolExecutor(thread_count, service_name)
        self._sends: dict[futures.Future[SendResult], tuple[Delivery, str, float]] = {}

    def submit_send(self, delivery: Delivery, target_id: str, send: Callable[[], SendResult]) -> None:
        self._sends[self._executor.submit(send)] = (
            delivery,
            target_id,
            time.monotonic() + self._timeout_seconds,
        )

    def poll_results(self, timeout_seconds: float) -> Iterator[CompletedSend]:
        futures.wait(self._sends, timeout_seconds, futures.FIRST_COMPLETED)
        for future, (delivery, target_id, deadline) in list(self._sends.items()):
            if future.done():
                del self._sends[future]
                yield delivery, target_id, future.result()
            elif time.monotonic() > deadline:  # A socket timeout covers each read, not the whole call.
                del self._sends[future]
                future.cancel()
                yield delivery, target_id, self._timeout_result
