"""Rescheduling of `follow_user` entries when the user's time zone changes."""

import logging
from datetime import datetime
from zoneinfo import ZoneInfo

import orjson
from sqlalchemy import Connection

from bellwire.common.timezones import TZDATA_VERSION, to_instant
from bellwire.db.queries import load_queries
from bellwire.recurrence.series import HEADER_LENGTH, move_stored_series

log = logging.getLogger(__name__)
SQL = load_queries(__file__)


def move_entries_to_timezone(db: Connection, user_id: str, timezone: ZoneInfo) -> None:
    """Move the user's scheduled `follow_user` entries to `timezone`.

    Each keeps its next local time, so no occurrence repeats, and one that is now past fires immediately.
    """
    rows = db.scalar(SQL["lock_following_entries"], {"user_id": user_id, "header_length": HEADER_LENGTH})
    updates = []
    for entry_id, header, due_local in orjson.loads(rows or "[]"):
        try:
            moved_header = move_stored_series(header, timezone)
        except ValueError:
            log.exception("Could not move entry %s to %s", entry_id, timezone.key)
            continue
        if moved_header != header:
            due_at = due_local and to_instant(datetime.fromisoformat(due_local), timezone)
            updates.append({"id": entry_id, "header": moved_header, "due_at": due_at})
    db.execute(
        SQL["update_timezones"],
        {"updates": orjson.dumps(updates).decode(), "header_length": HEADER_LENGTH, "tzdata": TZDATA_VERSION},
    )
