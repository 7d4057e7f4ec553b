"""Commands that support the assistant tools."""

from collections.abc import Callable
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

from bellwire.app.commands.context import Context
from bellwire.common.timezones import find_timezone
from bellwire.db.clock import get_database_time
from bellwire.users.repository import get_profile


def get_time_and_timezone(context: Context) -> tuple[datetime, ZoneInfo | None]:
    """Return the database time and the user's time zone, if set."""
    with context.begin_transaction() as db:
        now, time_zone = get_database_time(db), get_profile(db, context.user_id).time_zone
    return now, find_timezone(time_zone)


def run_tool(
    context: Context, tool: Callable[[Context], dict[str, Any]], *, read_only: bool
) -> dict[str, Any]:
    """Run the commands that `tool` calls as one idempotent transaction, and return its JSON result."""
    if read_only and context.idempotent_request is None:
        with context.begin_transaction() as db:
            return tool(context.join_transaction(db))
    return context.write_idempotently(lambda db: tool(context.join_transaction(db)), wake=not read_only)
