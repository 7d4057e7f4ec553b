"""Bulk recurring entries, planned by Bellwire's planner and all due at the same instant."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import count, islice
from typing import Any
from zoneinfo import ZoneInfo, available_timezones

import orjson
from pydantic import TypeAdapter

from bellwire.common.timezones import TZDATA_VERSION, get_timezone
from bellwire.recurrence.planner import plan_series
from bellwire.recurrence.rules import Repeat
from benchmarks.harness.database import Database

PlannedEntry = dict[str, Any]

TIMEZONES = [
    get_timezone(name) for name in sorted(available_timezones()) if name.startswith(("Am", "As", "Au", "Eu"))
]
REPEAT_ADAPTER: TypeAdapter[Repeat] = TypeAdapter(Repeat)
BATCH_SIZE = 10_000

INSERT_ENTRIES_SQL = """
    insert into bellwire.entries (user_id, kind, title, source, series, due_at, due_local, tzdata)
    select 'user-' || n + copy * :count, 'reminder', 'Stretch ' || n, 'api',
           series, due_at, due_local, :tzdata
    from json_to_recordset(:rows) as planned (n int, series text, due_at timestamptz, due_local timestamp),
         generate_series(0, :copies - 1) copy"""


def get_future_wednesday() -> datetime:
    """Return noon UTC next Wednesday: a weekday in every time zone, and never a DST transition."""
    noon = datetime.now(UTC).replace(hour=12, minute=0, second=0, microsecond=0)
    return noon + timedelta(days=9 - noon.weekday())


def plan_entries(entry_count: int, due_at: datetime) -> list[PlannedEntry]:
    """Plan entries due at `due_at` that differ in time zone, repeat kind and age, to prevent cache hits."""
    return [{"n": n, **entry} for n, entry in enumerate(islice(_generate_entries(due_at), entry_count))]


def _generate_entries(due_at: datetime) -> Iterator[PlannedEntry]:
    for weeks in count(1):
        for timezone in TIMEZONES:
            local_time = due_at.astimezone(timezone).replace(tzinfo=None)
            age, day = timedelta(weeks=weeks), f"{local_time:%a}".lower()
            for repeat in (
                {"kind": "daily"},
                {"kind": "weekdays"},
                {"kind": "weekly", "days": [day, "sat"]},
                {"kind": "cron", "expression": f"{local_time.minute} {local_time.hour} * * 1-5"},
                {"kind": "rrule", "rule": f"FREQ=MONTHLY;BYDAY={(local_time.day + 6) // 7}{day[:2].upper()}"},
            ):
                yield _plan_entry(local_time - age, timezone, repeat, due_at)
            yield _plan_entry(due_at - age, timezone, {"kind": "interval", "minutes": 90}, due_at)


def _plan_entry(start: datetime, timezone: ZoneInfo, repeat: object, due_at: datetime) -> PlannedEntry:
    rule, now = REPEAT_ADAPTER.validate_python(repeat), due_at - timedelta(minutes=1)
    series = plan_series(
        at=start.isoformat(), after=None, zone=timezone, repeat=rule, now=now, allow_past=True
    ).series
    occurrence = series.get_next_occurrence(now)
    if not occurrence or occurrence.at != due_at:
        raise RuntimeError(f"{series.dump()} is next due at {occurrence}; expected {due_at}")
    return {"series": series.dump(), "due_at": due_at, "due_local": occurrence.local}


def add_entries(database: Database, entries: list[PlannedEntry], copies: int = 1) -> None:
    """Insert `entries` `copies` times, one entry per user, for user-0, user-1 and so on."""
    for start in range(0, len(entries), BATCH_SIZE):
        rows = orjson.dumps(entries[start : start + BATCH_SIZE]).decode()
        database.execute_sql(
            INSERT_ENTRIES_SQL, rows=rows, count=len(entries), copies=copies, tzdata=TZDATA_VERSION
        )
