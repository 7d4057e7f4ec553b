"""Helpers that expose races in lazy initialization."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier, Event
from unittest.mock import Mock


def call_concurrently(function, thread_count=8):
    """Call `function` on `thread_count` threads at once, and return the results."""
    barrier = Barrier(thread_count)

    def call_function(_):
        barrier.wait()
        return function()

    with ThreadPoolExecutor(thread_count) as executor:
        return list(executor.map(call_function, range(thread_count)))


def create_slow_factory():
    """Create a mock whose first call blocks until a second call starts, or for 0.2 seconds."""
    second_call = Event()

    def create_instance(*_, **__):
        if factory.call_count > 1:
            second_call.set()
        second_call.wait(0.2)
        return Mock()

    factory = Mock(side_effect=create_instance)
    return factory
