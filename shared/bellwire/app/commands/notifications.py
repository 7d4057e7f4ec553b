"""Commands that send notifications and that read or update the caller's inbox."""

from datetime import datetime

from bellwire.app.commands.context import Context
from bellwire.common.pagination import PageCursor
from bellwire.db.clock import get_database_time
from bellwire.notifications import inbox, send

# A send waits for another with the same Idempotency-Key, which takes seconds for 10,000 recipients.
SEND_RETRY_TIMEOUT_SECONDS = 25


def send_notification(context: Context, notification: send.NewNotification) -> list[str]:
    context.caller.require_service()
    return context.write_idempotently(
        lambda db: send.send_notification(db, notification),
        wake=True,
        timeout_seconds=SEND_RETRY_TIMEOUT_SECONDS,
    )


def list_inbox_items(
    context: Context, limit: int, since: datetime | None = None, cursor: PageCursor | None = None
) -> tuple[list[inbox.InboxItem], datetime]:
    """Return a page of items and the database time."""
    with context.begin_transaction() as db:
        return inbox.list_inbox_items(db, context.user_id, limit, since, cursor), get_database_time(db)


def count_unread(context: Context) -> int:
    with context.begin_transaction() as db:
        return inbox.count_unread(db, context.user_id)


def mark_seen(context: Context, until: datetime | None = None, item_ids: list[int] | None = None) -> None:
    context.run_write(lambda db: inbox.mark_seen(db, context.user_id, until, item_ids))


def mark_read(context: Context, notification_id: str) -> None:
    context.run_write(lambda db: inbox.mark_read(db, context.user_id, notification_id))
