"""Pending alerts, the snooze and dismiss operations, and each entry's firing history."""

from datetime import datetime
from typing import Any

from sqlalchemy import Connection, Row

from bellwire.common.pagination import PageCursor
from bellwire.common.timestamps import Timestamp, extend_to_millisecond_end, format_timestamp
from bellwire.common.validation import ResponseModel
from bellwire.db.queries import load_queries
from bellwire.errors import ConflictError, Invalid, NotFoundError
from bellwire.schedule import entries
from bellwire.schedule.models import Entry, Kind

SQL = load_queries(__file__)
MAX_SNOOZE_MINUTES = 1440


class FiringBase(ResponseModel):
    entry_id: str
    occurrence_at: Timestamp
    fired_at: Timestamp
    late: bool
    """Whether it fired more than 2 minutes after `occurrence_at`."""
    outcome: str | None
    """`rang`; for a job or prompt, null until it ends as succeeded, failed, missed, merged or cancelled."""
    summary: str | None
    """From the response of the job or prompt endpoint, as is `link`."""
    link: str | None

    @property
    def position(self) -> PageCursor:
        return self.occurrence_at, int(self.entry_id)


class Alert(FiringBase):
    kind: Kind
    title: str
    message: str | None


class Firing(FiringBase):
    rings: int
    """The number of alerts: 1, plus 1 for each snooze that has expired."""
    done_at: Timestamp | None


def list_pending_alerts(
    db: Connection, user_id: str, limit: int, cursor: PageCursor | None = None
) -> list[Alert]:
    """List the user's alerts after `cursor`, newest first. Each entry has at most one."""
    before_at, entry_id = cursor or (None, 0)
    rows = db.execute(
        SQL["list_pending_alerts"], {"user_id": user_id, "at": before_at, "id": entry_id, "limit": limit}
    )
    return [Alert.model_validate(row) for row in rows]


def get_alerts_by_entry(db: Connection, entry_ids: list[int]) -> dict[tuple[str, str], Alert]:
    """Return the pending alerts of `entry_ids`, keyed by (user id, entry id)."""
    rows = db.execute(SQL["get_alerts_by_entry"], {"ids": entry_ids})
    return {(row.user_id, row.entry_id): Alert.model_validate(row) for row in rows}


def list_firings(
    db: Connection, user_id: str, entry_id: str, limit: int, cursor: PageCursor | None = None
) -> list[Firing]:
    """List the entry's firings after `cursor`, newest first."""
    parameters = {
        "id": entries.get_entry_row(db, user_id, entry_id).id,
        "at": cursor and cursor[0],
        "limit": limit,
    }
    return [Firing.model_validate(row) for row in db.execute(SQL["list_firings"], parameters)]


def snooze_alert(
    db: Connection, user_id: str, entry_id: str, minutes: int, occurrence_at: datetime | None = None
) -> Entry:
    """Hide the alert and raise it again after `minutes`. The series is unchanged."""
    row = entries.get_entry_row(db, user_id, entry_id, lock=True)
    if not 1 <= minutes <= MAX_SNOOZE_MINUTES:
        raise Invalid("minutes", f"must be from 1 to {MAX_SNOOZE_MINUTES:,}; got {minutes!r:.60}")
    if row.kind not in ("reminder", "timer"):
        raise ConflictError(f"Entry {row.id} is a {row.kind}. Only reminders and timers can be snoozed.")
    if row.status == "cancelled":
        raise ConflictError(f"Entry {row.id} is cancelled, so it cannot be snoozed.")
    target_at, latest_at = _resolve_occurrence(db, row, occurrence_at)
    if target_at != latest_at:
        raise ConflictError(
            f"Entry {row.id} has a newer firing. Snooze it with occurrence_at={format_timestamp(latest_at)}."
        )
    db.execute(SQL["snooze_alert"], {"id": row.id, "at": target_at, "minutes": minutes})
    entries.mark_entry_read(db, row)
    return entries.get_entry(db, user_id, entry_id)


def dismiss_alert(
    db: Connection, user_id: str, entry_id: str, occurrence_at: datetime | None = None
) -> Entry:
    """Mark the occurrence done and, if it is the latest, dismiss the alert. A series continues."""
    row = entries.get_entry_row(db, user_id, entry_id, lock=True)
    target_at, latest_at = _resolve_occurrence(db, row, occurrence_at)
    db.execute(SQL["mark_firing_done"], {"id": row.id, "at": target_at})
    if target_at == latest_at:
        db.execute(SQL["dismiss_alert"], {"id": row.id})
        entries.mark_entry_read(db, row)
    return entries.get_entry(db, user_id, entry_id)


def _resolve_occurrence(
    db: Connection, row: Row[Any], requested_at: datetime | None
) -> tuple[datetime, datetime]:
    """Return the target occurrence (`requested_at`, by default the latest) and the latest occurrence.

    They can differ, because an action on an old push must not affect a newer alert.
    """
    target_at = None
    if requested_at:
        bounds = {"first": requested_at, "last": extend_to_millisecond_end(requested_at)}
        target_at = db.scalar(SQL["find_occurrence"], {"id": row.id, **bounds})
        if target_at is None:
            raise NotFoundError(
                f"Entry {row.id} has no firing with occurrence_at={format_timestamp(requested_at)}."
            )
    latest_at = row.alert_at or db.execute(SQL["get_latest_occurrence"], {"id": row.id}).scalar()
    if latest_at is None:
        raise ConflictError(f"Entry {row.id} has not fired, so it has no alert. Update or cancel it instead.")
    return target_at or latest_at, latest_at
