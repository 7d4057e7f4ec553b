"""Conversion of changes to per-user events, in a fixed number of queries."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from sqlalchemy import Connection

from bellwire.common.validation import ResponseModel
from bellwire.notifications import inbox
from bellwire.notifications.subjects import parse_entry_subject
from bellwire.schedule import alerts
from bellwire.stream.cursor import MAX_TRACKED_ROWS, Change, Cursor, StreamOverflowError

BATCH_SIZE = 1000  # Changes per poll. The remainder stays in the backlog.


class AlertDismissal(ResponseModel):
    entry_id: str
    dismissed: bool = True


Event = inbox.InboxItem | alerts.Alert | AlertDismissal


@dataclass(frozen=True)
class FeedBatch:
    events: dict[str, list[Event]]  # Has a key for every user with a change, even with no event.
    unread: dict[str, int]


class Feed:
    """A feed that starts at its first poll. An error invalidates its cursor, so create a new feed."""

    def __init__(self) -> None:
        self._cursor: Cursor | None = None
        self._backlog: list[Change] = []

    def poll(self, db: Connection, users: Collection[str], new_users: Collection[str]) -> FeedBatch:
        """Return the next batch of events. `new_users` get an unread count even if nothing changed."""
        self._cursor = self._cursor or Cursor(db)
        self._backlog += self._cursor.advance(db, {*users, *new_users})
        if len(self._backlog) > MAX_TRACKED_ROWS:
            raise StreamOverflowError
        changes, self._backlog = self._backlog[:BATCH_SIZE], self._backlog[BATCH_SIZE:]

        events: dict[str, list[Event]] = {change.user_id: [] for change in changes}
        for user_id, event in (*_load_inbox_items(db, changes), *_load_alert_events(db, changes)):
            events[user_id].append(event)
        users_to_count = {*events, *new_users}
        return FeedBatch(events, inbox.count_unread_by_user(db, users_to_count) if users_to_count else {})


def _load_inbox_items(db: Connection, changes: list[Change]) -> list[tuple[str, inbox.InboxItem]]:
    ids = [change.id for change in changes if change.is_new]
    return inbox.get_items_by_ids(db, ids) if ids else []


def _load_alert_events(db: Connection, changes: list[Change]) -> Iterator[tuple[str, Event]]:
    """Yield the alert events. Every firing, snooze, dismissal and cancellation writes the entry's subject."""
    fired_by_entry: dict[tuple[str, str], bool] = defaultdict(bool)
    for change in changes:
        if entry_id := parse_entry_subject(change.subject):
            fired_by_entry[change.user_id, entry_id] |= change.is_new
    pending_alerts = (
        alerts.get_alerts_by_entry(db, [int(entry_id) for _, entry_id in fired_by_entry])
        if fired_by_entry
        else {}
    )
    for (user_id, entry_id), has_fired in fired_by_entry.items():
        if (user_id, entry_id) not in pending_alerts:
            yield user_id, AlertDismissal(entry_id=entry_id)
        elif has_fired:
            yield user_id, pending_alerts[user_id, entry_id]
