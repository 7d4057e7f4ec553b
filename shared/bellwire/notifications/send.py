"""Validated sending of one notification to many users.

`bellwire.notify()` records invalid input as a dead letter, to protect the app's transaction. REST and the
command line can report an error, so this module raises `Invalid` for the same input.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import Connection

from bellwire.client import serialize_data
from bellwire.common.ids import validate_id
from bellwire.common.validation import check_text
from bellwire.db.errors import translate_sql_errors
from bellwire.db.queries import load_queries
from bellwire.errors import Invalid
from bellwire.notifications.subjects import RESERVED_PREFIX, is_reserved_subject

SQL = load_queries(__file__)
MAX_SEND_AT = datetime(9999, 1, 1, tzinfo=UTC)


@dataclass(frozen=True)
class NewNotification:
    user_ids: Sequence[str]
    type: str
    data: Mapping[str, Any] | None = None
    dedupe_key: str | None = None
    subject: str | None = None
    send_at: datetime | None = None
    expires_at: datetime | None = None


def send_notification(db: Connection, notification: NewNotification) -> list[str]:
    """Notify each distinct user once, and return the notification ids in the order of `user_ids`."""
    _validate_notification(notification)
    data_json = serialize_data(notification.data)
    if error := db.scalar(SQL["get_data_error"], {"data": data_json}):
        raise Invalid("data", error.removeprefix("data "))
    user_ids = sorted(set(notification.user_ids))
    parameters = vars(notification) | {"user_ids": user_ids, "data": data_json}
    if notification.dedupe_key and user_ids:
        db.execute(SQL["lock_dedupe_key"], parameters | {"first_user_id": user_ids[0]})
    with translate_sql_errors("type"):
        ids = {row.user_id: str(row.id) for row in db.execute(SQL["notify_users"], parameters)}
    return [ids[user_id] for user_id in notification.user_ids]


def _validate_notification(notification: NewNotification) -> None:
    for user_id in notification.user_ids:
        _validate_field("user_id", user_id, validate_id)
    for field in ("type", "dedupe_key", "subject"):
        _validate_field(field, getattr(notification, field) or "", check_text)
    if is_reserved_subject(notification.subject or ""):
        raise Invalid("subject", f"begins with the reserved prefix {RESERVED_PREFIX!r}; use another subject")
    if notification.send_at and notification.send_at > MAX_SEND_AT:
        raise Invalid("send_at", f"is after {MAX_SEND_AT:%Y-%m-%d}; use an earlier time")


def _validate_field(field: str, value: str, validate: Callable[[str], str]) -> None:
    try:
        validate(value)
    except ValueError as error:
        raise Invalid(field, str(error)) from None
