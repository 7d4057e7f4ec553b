"""Lazy initialization that is safe under concurrent requests."""

from collections.abc import Callable
from functools import cache
from threading import RLock
from typing import Generic, TypeVar

T = TypeVar("T")


class Singleton(Generic[T]):
    """A callable that runs `factory` until it first succeeds, and returns that result from then on.

    Concurrent first calls each run a `functools.cache` function, and since Python 3.12 a `cached_property`.
    """

    def __init__(self, factory: Callable[[], T]) -> None:
        self._factory = cache(factory)
        self._lock = RLock()

    def __call__(self) -> T:
        with self._lock:
            return self._factory()

    def cache_clear(self) -> None:
        self._factory.cache_clear()
