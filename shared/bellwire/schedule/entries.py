"""The repository of schedule entries: create, read, update and cancel."""

import json
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import Connection, Row

from bellwire.common.pagination import ROW_ID, PageCursor
from bellwire.db import clock
from bellwire.db.queries import load_queries
from bellwire.errors import ConflictError, Invalid, NotFoundError
from bellwire.recurrence.planner import build_transition_notes, format_occurrence
from bellwire.recurrence.series import Occurrence, Series
from bellwire.schedule import entry_times
from bellwire.schedule.job_repository import require_prompt_endpoint, validate_job_call
from bellwire.schedule.models import MAX_TITLE_LENGTH, Entry, EntryChanges, NewEntry, View
from bellwire.users.repository import lock_user

SQL = load_queries(__file__)
MAX_UPCOMING_ENTRIES = 10_000
TIMER_TITLE_PREFIX = "Timer for "


def create_entry(db: Connection, user_id: str, new_entry: NewEntry) -> Entry:
    """Insert an entry. The caller must have authorized `new_entry.workspace`."""
    lock_user(db, user_id)
    now = clock.get_database_time(db)
    time_columns = entry_times.compute_initial_columns(
        new_entry.kind, new_entry, entry_times.resolve_timezone(db, user_id, new_entry.time_zone), now
    )
    if new_entry.kind == "prompt":
        require_prompt_endpoint(db)
    _check_message(new_entry.kind, new_entry.message)
    job = _validate_job(db, user_id, new_entry.kind, new_entry, new_entry.workspace)
    _check_entry_quota(db, user_id)
    values = new_entry.model_dump(include={"kind", "message", "source", "workspace", "follow_user"}) | {
        "user_id": user_id,
        "title": new_entry.title
        or _build_default_title(new_entry.kind, new_entry.message, job, time_columns["due_at"] - now),
        "job": job and json.dumps(job),
    }
    return _build_entry(db.execute(SQL["insert_entry"], values | time_columns).one(), now)


def get_entry(db: Connection, user_id: str, entry_id: str) -> Entry:
    return _build_entry(get_entry_row(db, user_id, entry_id), clock.get_database_time(db))


def list_entries(
    db: Connection, user_id: str, view: View, limit: int, cursor: PageCursor | None = None
) -> list[Entry]:
    """List the entries after `cursor`: in ascending time order for `upcoming`, descending for `past`."""
    sort_at, entry_id = cursor or (None, 0)
    now = clock.get_database_time(db)
    parameters = {"user_id": user_id, "at": sort_at, "id": entry_id, "limit": limit}
    return [_build_entry(row, now) for row in db.execute(SQL[f"list_{view}_entries"], parameters)]


def update_entry(db: Connection, user_id: str, entry_id: str, changes: EntryChanges) -> Entry:
    """Update only the fields that are set in `changes`."""
    lock_user(db, user_id)
    row = get_entry_row(db, user_id, entry_id, lock=True)
    if row.status == "cancelled":
        raise ConflictError(f"Entry {row.id} is cancelled. Create a new entry.")
    now, changed_fields = clock.get_database_time(db), changes.model_fields_set

    values = row._asdict() | changes.model_dump(include=changed_fields & {"title", "message", "follow_user"})
    _check_message(row.kind, values["message"])
    job = _validate_job(db, user_id, row.kind, changes, row.workspace) if "job" in changed_fields else row.job
    values["job"] = job and json.dumps(job)

    timezone = Series.load_with_fallback_zone(row.series).zone
    if "time_zone" in changed_fields or (timezone is None and changed_fields & {"at", "repeat"}):
        timezone = entry_times.resolve_timezone(db, user_id, changes.time_zone) or timezone
    values |= entry_times.compute_changed_columns(row, changes, timezone, now)
    if values["status"] != row.status:
        if not row.upcoming:
            _check_entry_quota(db, user_id)
        values |= {"alert_at": None, "snoozed_until": None}
        mark_entry_read(db, row)

    had_default_title = row.title == _build_default_title(row.kind, row.message, row.job, timedelta()) or (
        row.kind == "timer" and row.title.startswith(TIMER_TITLE_PREFIX) and values["due_at"] != row.due_at
    )
    if not values["title"] or (had_default_title and "title" not in changed_fields):
        started_at = row.created_at if values["due_at"] == row.due_at else now
        values["title"] = _build_default_title(
            row.kind, values["message"], job, values["due_at"] - started_at
        )
    return _build_entry(db.execute(SQL["update_entry"], values).one(), now)


def cancel_entry(db: Connection, user_id: str, entry_id: str) -> Entry:
    """Cancel the entry, its alert and its pending deliveries. The call is idempotent."""
    row = get_entry_row(db, user_id, entry_id, lock=True)
    if row.status != "cancelled":
        db.execute(SQL["cancel_entry"], {"id": row.id})
    return get_entry(db, user_id, entry_id)


def get_entry_row(db: Connection, user_id: str, entry_id: str, lock: bool = False) -> Row[Any]:
    """Return the entry's row. With `lock`, wait for a firing in progress and block the next until commit."""
    parameters = {"user_id": user_id, "id": entry_id}
    if ROW_ID.fullmatch(entry_id) and (
        row := db.execute(SQL["lock_entry" if lock else "get_entry"], parameters).first()
    ):
        return row
    raise NotFoundError(f"Entry {entry_id!r:.60} was not found for this user.")


def mark_entry_read(db: Connection, row: Row[Any]) -> None:
    """Mark the entry's inbox item read, so that a pending push is skipped."""
    db.execute(SQL["mark_entry_read"], {"id": row.id, "user_id": row.user_id})


def _build_entry(row: Row[Any], now: datetime) -> Entry:
    series = Series.load_with_fallback_zone(row.series)
    due_text = format_occurrence(row.due_at, series.zone, now)
    derived_fields = {
        "id": str(row.id),
        "time_zone": series.zone and series.zone.key,
        "repeat": series.repeat,
        "summary": f"{due_text}, {series.repeat.format_description()}" if series.repeat else due_text,
        "notes": build_transition_notes(series, [Occurrence(row.due_at, row.due_local)]),
    }
    return Entry.model_validate(row._asdict() | derived_fields)


def _check_entry_quota(db: Connection, user_id: str) -> None:
    if db.execute(SQL["count_upcoming_entries"], {"user_id": user_id}).scalar_one() >= MAX_UPCOMING_ENTRIES:
        raise Invalid(
            "user", f"has reached the limit of {MAX_UPCOMING_ENTRIES:,} scheduled entries; cancel one first"
        )


def _check_message(kind: str, message: str | None) -> None:
    if kind == "prompt" and not message:
        raise Invalid("message", "is required for a prompt; set it to the question")


def _validate_job(
    db: Connection, user_id: str, kind: str, request: EntryChanges, workspace: str | None
) -> dict[str, Any] | None:
    if kind != "job":
        if request.job:
            raise Invalid("job", f'is not allowed for kind "{kind}"; omit it, or set kind to "job"')
        return None
    if not request.job:
        raise Invalid("job", "is required for a job; set job.name and job.args")
    return validate_job_call(db, request.job.name, request.job.args, user_id, workspace)


def _build_default_title(
    kind: str, message: str | None, job: dict[str, Any] | None, duration: timedelta
) -> str:
    if message:
        first_line = message.partition("\n")[0].rstrip()
        return first_line if len(first_line) <= MAX_TITLE_LENGTH else f"{first_line[: MAX_TITLE_LENGTH - 1]}…"
    if job:
        return str(job["name"])
    return TIMER_TITLE_PREFIX + _format_duration(duration) if kind == "timer" else "Reminder"


def _format_duration(duration: timedelta) -> str:
    seconds, parts = max(round(duration.total_seconds()), 1), []
    for unit, unit_seconds in (("day", 86400), ("hour", 3600), ("minute", 60), ("second", 1)):
        count, seconds = divmod(seconds, unit_seconds)
        if count:
            parts.append(f"{count} {unit}{'s' * (count > 1)}")
    return " ".join(parts)
