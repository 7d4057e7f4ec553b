"""Firing of due entries, one batch per transaction.

The transaction records the occurrence, advances the entry and enqueues the notification, so an occurrence
fires exactly once, even if ticks run concurrently or are killed.
"""

import logging
import time
from collections import Counter, defaultdict
from datetime import datetime, timedelta
from typing import Any

import orjson
from sqlalchemy import Connection, Engine
from sqlalchemy.exc import DBAPIError

from bellwire.common.timezones import TZDATA_VERSION, to_instant
from bellwire.db import clock
from bellwire.db.errors import get_sqlstate
from bellwire.db.queries import load_queries
from bellwire.notifications.queues import JOB_QUEUE
from bellwire.notifications.subjects import JOB_SUBJECT_PREFIX
from bellwire.recurrence.series import HEADER_LENGTH, Series, parse_stored_timezone

log = logging.getLogger(__name__)
SQL = load_queries(__file__)

BATCH_SIZE = 1000
# A batch stops computing occurrences after these durations, in total and for one user, and commits.
BATCH_BUDGET_SECONDS = 0.25
USER_BUDGET_SECONDS = 0.05
HEAVY_USER_ENTRY_COUNT = 100  # In one batch.
LATE_THRESHOLD = timedelta(minutes=2)
# A job or prompt that is later than this does not run: "summarise yesterday" would cover the wrong day.
MISFIRE_GRACE_TIME = timedelta(hours=12)
ERROR_RETRY_DELAY = timedelta(minutes=10)
# The SQLSTATE classes that one row can cause: data, constraint, program limit and PL/pgSQL errors.
_ROW_ERROR_SQLSTATES = ("22", "23", "54", "P0")

# An entry's id and its row of `mutations`, or None if only its snooze has expired.
_Firing = tuple[int, dict[str, Any] | None]


def fire_batch(engine: Engine, batch_size: int = BATCH_SIZE, heavy_user_ids: set[str] | None = None) -> int:
    """Fire up to `batch_size` due entries and expired snoozes. Return the number that it processed.

    Skip the users in `heavy_user_ids`, and add to it those who had many entries or exhausted a time budget.
    """
    heavy_user_ids = set() if heavy_user_ids is None else heavy_user_ids
    parameters = {"limit": batch_size, "skipped_user_ids": list(heavy_user_ids)}
    try:
        with engine.begin() as db:
            firings = _prepare_firings(db, parameters, heavy_user_ids)
            _save_firings(db, firings)
            return len(firings)
    except DBAPIError as error:
        if not get_sqlstate(error).startswith(_ROW_ERROR_SQLSTATES):
            raise
    # Savepoints slow every row down, so only a batch that has failed uses them.
    with engine.begin() as db:
        return _save_firings_by_bisection(db, _prepare_firings(db, parameters, heavy_user_ids))


def _prepare_firings(db: Connection, parameters: dict[str, Any], heavy_user_ids: set[str]) -> list[_Firing]:
    """Lock a batch of due entries, and compute as many of their firings as the time budgets allow."""
    now = clock.get_database_time(db)
    due_entries = orjson.loads(db.scalar(SQL["lock_due_entries"], parameters | {"now": now}) or "[]")
    entry_counts = Counter(entry[0] for entry in due_entries)
    heavy_user_ids.update(user_id for user_id, n in entry_counts.items() if n >= HEAVY_USER_ENTRY_COUNT)
    firings: list[_Firing] = []
    seconds_by_user: defaultdict[str, float] = defaultdict(float)
    batch_started_at = started_at = time.monotonic()
    for user_id, *entry, is_snooze_only in due_entries:
        if seconds_by_user[user_id] > USER_BUDGET_SECONDS:
            heavy_user_ids.add(user_id)
            continue
        if started_at - batch_started_at > BATCH_BUDGET_SECONDS:
            heavy_user_ids.add(max(seconds_by_user, key=seconds_by_user.__getitem__))
            break
        try:
            firings.append((entry[0], None if is_snooze_only else _compute_entry_update(now, *entry)))
        except Exception as error:
            _postpone_entry(db, entry[0], type(error).__name__)
        finished_at = time.monotonic()
        seconds_by_user[user_id] += finished_at - started_at
        started_at = finished_at
    return firings


def _save_firings(db: Connection, firings: list[_Firing]) -> None:
    if updates := [update for _, update in firings if update]:
        parameters = {"mutations": orjson.dumps(updates).decode(), "tzdata": TZDATA_VERSION}
        enqueue_firing_notifications(db, db.scalar(SQL["fire_entries"], parameters))
    if snoozed_ids := [entry_id for entry_id, update in firings if not update]:
        enqueue_firing_notifications(db, db.scalar(SQL["end_snoozes"], {"ids": snoozed_ids}))


def _save_firings_by_bisection(db: Connection, firings: list[_Firing]) -> int:
    """Save `firings` within a time budget, and postpone each one that fails. Return the number processed."""
    deadline = time.monotonic() + BATCH_BUDGET_SECONDS
    groups, processed_count = [firings], 0
    while groups and (not processed_count or time.monotonic() < deadline):
        group = groups.pop()
        try:
            with db.begin_nested():
                _save_firings(db, group)
        except DBAPIError as error:
            if not (sqlstate := get_sqlstate(error)).startswith(_ROW_ERROR_SQLSTATES):
                raise
            if middle := len(group) // 2:
                groups += [group[middle:], group[:middle]]
                continue
            _postpone_entry(db, group[0][0], f"SQLSTATE {sqlstate}")  # The message may quote the entry.
        processed_count += len(group)
    return processed_count


def _postpone_entry(db: Connection, entry_id: int, cause: str) -> None:
    retry_at = clock.get_database_time(db) + ERROR_RETRY_DELAY
    log.error("Could not fire entry %s (%s); the next attempt is at %s", entry_id, cause, retry_at)
    db.execute(SQL["postpone_entry"], {"id": entry_id, "retry_at": retry_at})


def enqueue_firing_notifications(db: Connection, firings_json: str | None) -> None:
    """Enqueue an alert for each firing in `firings_json`, or a job run if it has no outcome yet."""
    if firings_json:
        parameters = {
            "firings": firings_json,
            "job_queue": JOB_QUEUE.name,
            "job_subject_prefix": JOB_SUBJECT_PREFIX,
            "grace_seconds": MISFIRE_GRACE_TIME.total_seconds(),
        }
        db.execute(SQL["enqueue_notifications"], parameters)


def refresh_tzdata_batch(engine: Engine) -> int:
    """Recompute `due_at` for a batch of entries that an older tzdata version resolved. Return the count."""
    with engine.begin() as db:
        outdated_rows = db.execute(
            SQL["lock_outdated_entries"],
            {"tzdata": TZDATA_VERSION, "limit": BATCH_SIZE, "header_length": HEADER_LENGTH},
        ).all()
        if outdated_rows:
            due_times = [
                {"id": row.id, "due_at": _recompute_due_at(row.series, row.due_local, row.due_at)}
                for row in outdated_rows
            ]
            db.execute(
                SQL["update_due_times"],
                {"due_times": orjson.dumps(due_times).decode(), "tzdata": TZDATA_VERSION},
            )
    return len(outdated_rows)


def _compute_entry_update(
    now: datetime,
    entry_id: int,
    version: int,
    kind: str,
    series_text: str,
    due_at: str,
    is_skipped_by_timezone: bool,
    has_firing: bool,
) -> dict[str, Any]:
    """Return one row of `mutations` for the query `fire_entries`: the firing and the next occurrence."""
    update: dict[str, Any] = {"id": entry_id, "version": version}
    occurrence_at = datetime.fromisoformat(due_at)
    try:
        series = Series.load(series_text)
        next_occurrence = series.get_next_occurrence(occurrence_at)
        if is_skipped_by_timezone:
            # Every occurrence that a time zone change to the east skipped still fires. If another fired at
            # the same instant in the old time zone, add one second to keep the primary key unique.
            occurrence_at += timedelta(seconds=has_firing)
        elif next_occurrence and next_occurrence.at <= now:  # After an outage, fire only the latest.
            occurrence_at = (series.get_latest_occurrence(now) or next_occurrence).at
            next_occurrence = series.get_next_occurrence(now)
        if next_occurrence:
            update["next_at"], update["next_local"] = next_occurrence.at, next_occurrence.local
    except Exception:
        # The due occurrence still fires. The series stays scheduled, as a later release may parse it.
        log.exception("Could not compute the next occurrence of entry %s", entry_id)
        update["retry_at"] = now + ERROR_RETRY_DELAY
    update["occurrence_at"], update["late"] = occurrence_at, now - occurrence_at > LATE_THRESHOLD
    if kind in ("reminder", "timer"):
        update["outcome"] = "rang"
    elif now - occurrence_at > MISFIRE_GRACE_TIME:
        update["outcome"] = "missed"
    return update


def _recompute_due_at(series_text: str, due_local: datetime, due_at: datetime) -> datetime:
    try:
        timezone = parse_stored_timezone(series_text)
    except Exception:  # _compute_entry_update() logs the error when the entry fires.
        return due_at
    # Keep an instant that still maps to `due_local`: it may be the second of two ambiguous local times.
    if timezone is None or due_at.astimezone(timezone).replace(tzinfo=None) == due_local:
        return due_at
    return to_instant(due_local, timezone)
