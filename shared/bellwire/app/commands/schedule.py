"""Commands for the caller's reminders, timers, jobs and prompts."""

from datetime import datetime

from sqlalchemy import Connection

from bellwire.app.commands.caller import Caller, ForbiddenError
from bellwire.app.commands.context import Context
from bellwire.common.pagination import PageCursor
from bellwire.config.jobs import Job
from bellwire.db.clock import get_database_time
from bellwire.recurrence import planner
from bellwire.recurrence.search_limit import limit_search_steps
from bellwire.schedule import alerts, entries, entry_times, job_repository
from bellwire.schedule.alerts import Alert, Firing
from bellwire.schedule.models import Entry, EntryChanges, NewEntry, Timing, View


def can_schedule_kind(caller: Caller, kind: str) -> bool:
    """Deny anonymous users the kinds that call the app's backend."""
    return not (caller.is_anonymous and kind in ("job", "prompt"))


def create_entry(context: Context, entry: NewEntry) -> Entry:
    _authorize_kind(context.caller, entry.kind)
    entry = entry.model_copy(update={"workspace": _resolve_workspace(context.caller, entry.workspace)})
    response = context.write_idempotently(
        lambda db: entries.create_entry(db, context.user_id, entry).model_dump(mode="json"), wake=True
    )
    return Entry.model_validate(response)


def get_entry(context: Context, entry_id: str) -> Entry:
    with context.begin_transaction() as db:
        return entries.get_entry(db, context.user_id, entry_id)


def list_entries(
    context: Context, view: View, limit: int, cursor: PageCursor | None = None
) -> tuple[list[Entry], datetime]:
    """Return a page of entries and the database time."""
    with context.begin_transaction() as db:
        return entries.list_entries(db, context.user_id, view, limit, cursor), get_database_time(db)


def update_entry(context: Context, entry_id: str, changes: EntryChanges) -> Entry:
    def write_changes(db: Connection) -> Entry:
        _authorize_update(context.caller, entries.get_entry(db, context.user_id, entry_id))
        return entries.update_entry(db, context.user_id, entry_id, changes)

    return context.run_write(write_changes, wake=True)


def cancel_entry(context: Context, entry_id: str) -> Entry:
    return context.run_write(lambda db: entries.cancel_entry(db, context.user_id, entry_id))


def list_alerts(
    context: Context, limit: int, cursor: PageCursor | None = None
) -> tuple[list[Alert], datetime]:
    """Return a page of pending alerts and the database time."""
    with context.begin_transaction() as db:
        return alerts.list_pending_alerts(db, context.user_id, limit, cursor), get_database_time(db)


def snooze_alert(context: Context, entry_id: str, minutes: int, occurrence_at: datetime | None) -> Entry:
    return context.run_write(
        lambda db: alerts.snooze_alert(db, context.user_id, entry_id, minutes, occurrence_at), wake=True
    )


def dismiss_alert(context: Context, entry_id: str, occurrence_at: datetime | None) -> Entry:
    return context.run_write(lambda db: alerts.dismiss_alert(db, context.user_id, entry_id, occurrence_at))


def list_firings(
    context: Context, entry_id: str, limit: int, cursor: PageCursor | None = None
) -> list[Firing]:
    with context.begin_transaction() as db:
        return alerts.list_firings(db, context.user_id, entry_id, limit, cursor)


def list_allowed_jobs(context: Context) -> dict[str, Job]:
    if not can_schedule_kind(context.caller, "job"):
        return {}
    with context.begin_transaction() as db:
        return job_repository.list_allowed_jobs(db)


@limit_search_steps()
def preview_occurrences(context: Context, timing: Timing, count: int) -> tuple[list[datetime], list[str]]:
    """Return the first `count` occurrences of `timing`, and notes on those affected by DST."""
    with context.begin_transaction() as db:
        timezone = entry_times.resolve_timezone(db, context.caller.user_id, timing.time_zone)
        now = get_database_time(db)
    return planner.preview_occurrences(entry_times.plan_timing(timing, timezone, now, allow_past=True), count)


def _resolve_workspace(caller: Caller, requested: str | None) -> str | None:
    if caller.is_service:
        return requested or caller.workspace
    if requested not in (None, caller.workspace):
        raise ForbiddenError(
            f"{requested!r:.60} is not the token's workspace; only the service key can set it, so omit it",
            "workspace",
        )
    return caller.workspace


def _authorize_kind(caller: Caller, kind: str) -> None:
    if not can_schedule_kind(caller, kind):
        raise ForbiddenError(f"an anonymous user cannot schedule a {kind}; sign in to an account", "kind")


def _authorize_update(caller: Caller, entry: Entry) -> None:
    """Reject a user's edit of another workspace's job or prompt, which would run in that workspace."""
    _authorize_kind(caller, entry.kind)
    if entry.kind in ("job", "prompt") and not caller.is_service and entry.workspace != caller.workspace:
        raise ForbiddenError(
            "differs from the token's workspace, so this entry can only be cancelled", "workspace"
        )
