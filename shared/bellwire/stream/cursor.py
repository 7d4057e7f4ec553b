"""A cursor over the ids of `notifications` and `changes` that returns each row once, in any commit order.

An allocated id with no visible row is a gap. Only a transaction that was open when the gap was found can
fill it, so the gap is read again when one of those transactions ends, and discarded when all have ended.
"""

from collections.abc import Collection
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Connection

from bellwire.db.queries import load_queries
from bellwire.errors import BellwireError

SQL = load_queries(__file__)

MAX_TRACKED_ROWS = 50_000  # Gaps or changes in memory.
PREPARED_WRITERS = frozenset({"prepared"})  # A transaction's id between the phases of a two-phase commit.

IdRange = tuple[int, int]  # The first and last id, inclusive.
Writers = frozenset[str]  # The virtual ids of open transactions that have allocated a row id.


class StreamOverflowError(BellwireError):
    def __init__(self) -> None:
        super().__init__(f"the stream exceeded its limit of {MAX_TRACKED_ROWS:,} tracked changes or gaps")


class Change(NamedTuple):
    id: int
    user_id: str
    subject: str | None  # Truncated to 40 characters.
    is_new: bool  # True for a notification, false for a cancellation or a read.


class _PreexistingIds:
    """The ids up to `max_id`, allocated before the cursor started. `writers` may still commit some.

    Their gaps are too many to track, because every pruned row leaves one. While one of `writers` is open,
    each user's ids are stored instead, and compared with the database when that transaction ends.
    """

    def __init__(self, max_id: int, writers: Writers) -> None:
        self.max_id, self.writers = max_id, writers
        self._ids_by_user: dict[str, str] = {}  # Space-separated, which uses far less memory than a set.

    def find_late_ids(self, db: Connection, users: Collection[str], writers: Writers) -> set[int]:
        """Return the ids committed since each user was first passed. `writers` are all that are now open."""
        if not self.writers:
            return set()
        stored_ids = {user: self._ids_by_user[user] for user in users if user in self._ids_by_user}
        users_to_query = list(users)
        if self.writers <= writers:
            users_to_query = [user for user in users if user not in stored_ids]
        else:
            self.writers = writers & (self.writers | PREPARED_WRITERS)
        rows = (
            db.execute(SQL["list_preexisting_ids"], {"users": users_to_query, "max_id": self.max_id}).all()
            if users_to_query
            else []
        )
        current_ids = {row.user_id: row.ids for row in rows}
        self._ids_by_user = stored_ids | current_ids if self.writers else {}
        late_ids: set[int] = set()
        for user in current_ids.keys() & stored_ids.keys():
            late_ids.update(map(int, set(current_ids[user].split()) - set(stored_ids[user].split())))
        return late_ids

    def is_pending(self, change: Change) -> bool:
        ids = self._ids_by_user.get(change.user_id)
        return ids is not None and change.id <= self.max_id and str(change.id) not in ids.split()


class Cursor:
    def __init__(self, db: Connection) -> None:
        start = db.execute(
            SQL["get_sequence_position"], {"previous_max_id": 0, "has_open_writers": True}
        ).one()
        self._max_id: int = start.max_id
        self._read_at: datetime = start.now
        self._gaps: dict[Writers, list[IdRange]] = {}
        self._preexisting = _PreexistingIds(start.max_id, frozenset(start.writers))

    def advance(self, db: Connection, users: Collection[str]) -> list[Change]:
        """Return the changes committed or due since the previous call, for the users passed to both calls."""
        has_open_writers = bool(self._gaps or self._preexisting.writers)
        max_id, now, writer_ids = db.execute(
            SQL["get_sequence_position"],
            {"previous_max_id": self._max_id, "has_open_writers": has_open_writers},
        ).one()
        writers = frozenset(writer_ids or ())
        id_ranges = [((self._max_id + 1, max_id), writers)] if max_id > self._max_id else []
        for gap_writers in [gap_writers for gap_writers in self._gaps if not gap_writers <= writers]:
            id_ranges += [
                (gap, writers & (gap_writers | PREPARED_WRITERS)) for gap in self._gaps.pop(gap_writers)
            ]
        id_ranges += [
            ((late_id, late_id), frozenset())
            for late_id in self._preexisting.find_late_ids(db, users, writers)
        ]
        self._max_id = max_id
        return self._read_changes(db, id_ranges, users, now)

    def _read_changes(
        self, db: Connection, id_ranges: list[tuple[IdRange, Writers]], users: Collection[str], now: datetime
    ) -> list[Change]:
        parameters = {
            "first_ids": [first for (first, _), _ in id_ranges],
            "last_ids": [last for (_, last), _ in id_ranges],
            "track_gaps": any(gap_writers for _, gap_writers in id_ranges),
            "users": list(users),
            "since": self._read_at,
            "now": now,
            "limit": MAX_TRACKED_ROWS + 1,
        }
        gaps, change_rows = (rows or [] for rows in db.execute(SQL["read_changes"], parameters).one())
        self._read_at = max(self._read_at, now)
        for range_number, first, last in gaps:
            if gap_writers := id_ranges[range_number - 1][1]:
                self._gaps.setdefault(gap_writers, []).append((first, last))
        if max(len(change_rows), len(gaps), sum(map(len, self._gaps.values()))) > MAX_TRACKED_ROWS:
            raise StreamOverflowError
        changes = [(Change(*row), became_due) for *row, became_due in change_rows]
        return sorted(
            {change for change, became_due in changes if not (became_due and self._is_pending(change))}
        )

    def _is_pending(self, change: Change) -> bool:
        """Return whether a later call to `advance` will find `change` by its id."""
        is_in_gap = any(first <= change.id <= last for gaps in self._gaps.values() for first, last in gaps)
        return is_in_gap or change.id > self._max_id or self._preexisting.is_pending(change)
