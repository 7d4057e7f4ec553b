"""Helpers for tests of times and repeats."""

from datetime import UTC, datetime

from hypothesis import strategies as st
from pydantic import TypeAdapter

from bellwire.common.timezones import get_timezone
from bellwire.recurrence.planner import plan_series
from bellwire.recurrence.rules import Repeat

REPEAT_ADAPTER = TypeAdapter(Repeat)
DEFAULT_NOW = datetime(2030, 1, 9, 12, tzinfo=UTC)  # Wednesday, 13:00 in Berlin.


def build_plan(at=None, repeat=None, zone="Europe/Berlin", *, after=None, now=None, allow_past=False):
    """Call `plan_series` with plain values. `repeat` may also be an RRULE or a cron expression."""
    if isinstance(repeat, str) and "=" in repeat:
        repeat = {"kind": "rrule", "rule": repeat}
    elif isinstance(repeat, str) and not repeat.isalpha():
        repeat = {"kind": "cron", "expression": repeat}
    return plan_series(
        at=at,
        after=after,
        zone=get_timezone(zone) if zone else None,
        repeat=REPEAT_ADAPTER.validate_python(repeat) if repeat else None,
        now=datetime.fromisoformat(now) if now else DEFAULT_NOW,
        allow_past=allow_past,
    )


def build_text_strategy(tokens):
    """Build a strategy for arbitrary text, and for concatenations of the |-separated `tokens` and digits."""
    pieces = st.sampled_from([*tokens.split("|"), "0", "1", "12", "59", "9" * 30, "²", "٣", " ", "-", ","])
    return st.lists(pieces, max_size=7).map("".join) | st.text(max_size=20)
