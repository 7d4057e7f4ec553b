"""The limit on the recurrence search of one request.

The limit counts steps, not time, so that the result does not depend on the load. A step is one or two
microseconds of work. Firing searches without a limit, because a stored entry must keep firing.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from bellwire.errors import Invalid

MAX_SEARCH_STEPS = 60_000


class SearchLimitError(Invalid):
    pass


@dataclass(slots=True)
class _StepCounter:
    step_count: int = 0


_current_counter: ContextVar[_StepCounter | None] = ContextVar("step_counter", default=None)


@contextmanager
def limit_search_steps() -> Iterator[None]:
    """Limit the enclosed searches to MAX_SEARCH_STEPS in total. A nested block shares the outer limit."""
    token = _current_counter.set(_current_counter.get() or _StepCounter())
    try:
        yield
    finally:
        _current_counter.reset(token)


def count_steps(step_count: int) -> None:
    """Add `step_count` to the enclosing limit, if any, and raise `SearchLimitError` if that exceeds it."""
    if counter := _current_counter.get():
        counter.step_count += step_count
        if counter.step_count > MAX_SEARCH_STEPS:
            raise SearchLimitError(
                "repeat",
                f"the search for its occurrences exceeds {MAX_SEARCH_STEPS:,} steps; use a rule that matches "
                "more often, a lower COUNT or preview count, or fewer RDATE and EXDATE values",
            )
