"""Routes for reminders, timers, jobs and prompts."""

from collections.abc import Sequence
from typing import Annotated, Any

from fastapi import Query, Request, Response
from pydantic import BeforeValidator, Field

from bellwire.app.commands import schedule
from bellwire.common.timestamps import Timestamp
from bellwire.common.validation import CaseInsensitive, RequestModel, ResponseModel
from bellwire.recurrence.planner import MAX_PREVIEW_COUNT
from bellwire.schedule.alerts import Alert, Firing
from bellwire.schedule.models import Entry, EntryChanges, NewEntry, Timing, View
from bellwire_functions.api.dependencies import CallerContext, IdempotentUserContext, UserContext
from bellwire_functions.api.fields import Instant
from bellwire_functions.api.pagination import PAGINATED_RESPONSE, PageQuery, set_server_time_header
from bellwire_functions.api.problems import describe_errors
from bellwire_functions.api.routing import create_authenticated_router

router = create_authenticated_router("Schedule")


def _convert_boolean_to_text(value: object) -> object:
    """Make integer validation reject a boolean, which it would otherwise accept as 0 or 1."""
    return str(value) if isinstance(value, bool) else value


class EntryQuery(PageQuery):
    view: Annotated[View, CaseInsensitive] = "upcoming"


class PreviewRequest(Timing):
    count: int = Field(5, ge=1, le=MAX_PREVIEW_COUNT)


class PreviewResponse(ResponseModel):
    occurrences: list[Timestamp]
    notes: list[str]


class AllowedJob(ResponseModel):
    name: str
    description: str
    args: dict[str, Any]
    """A JSON Schema."""


class DismissRequest(RequestModel):
    occurrence_at: Instant | None = None
    """From the alert or its push. Defaults to the latest occurrence."""


class SnoozeRequest(DismissRequest):
    minutes: Annotated[int, BeforeValidator(_convert_boolean_to_text)]
    """From 1 to 1,440."""


@router.post("/schedule", status_code=201)
def create_entry(entry: NewEntry, context: IdempotentUserContext) -> Entry:
    """Create an entry. Provide `at` or `in`, unless it repeats by cron expression or interval."""
    return schedule.create_entry(context, entry)


@router.get("/schedule", responses=PAGINATED_RESPONSE)
def list_entries(
    query: Annotated[EntryQuery, Query()], context: UserContext, request: Request, response: Response
) -> Sequence[Entry]:
    """List entries. `upcoming` has those that will fire, soonest first; `past` has the rest, latest first."""
    entries, now = schedule.list_entries(context, query.view, query.fetch_limit, query.cursor)
    set_server_time_header(response, now)
    return query.paginate_rows(entries, request, response)


@router.get("/schedule/alerts", responses=PAGINATED_RESPONSE)
def list_alerts(
    query: Annotated[PageQuery, Query()], context: UserContext, request: Request, response: Response
) -> Sequence[Alert]:
    """List the user's pending alerts, latest first."""
    alerts, now = schedule.list_alerts(context, query.fetch_limit, query.cursor)
    set_server_time_header(response, now)
    return query.paginate_rows(alerts, request, response)


@router.get("/schedule/jobs")
def list_jobs(context: CallerContext) -> list[AllowedJob]:
    """List the jobs that can be scheduled, with the schema of their arguments."""
    return [
        AllowedJob(name=name, description=job.description, args=job.build_args_schema())
        for name, job in schedule.list_allowed_jobs(context).items()
    ]


@router.post("/schedule/preview")
def preview_occurrences(body: PreviewRequest, context: CallerContext) -> PreviewResponse:
    """Return the times at which an entry would fire. Nothing is saved, and `at` may be in the past."""
    occurrences, notes = schedule.preview_occurrences(context, body, body.count)
    return PreviewResponse(occurrences=occurrences, notes=notes)


@router.get("/schedule/{id}", responses=describe_errors(404))
def get_entry(id: str, context: UserContext) -> Entry:
    """Return an entry of any status."""
    return schedule.get_entry(context, id)


@router.patch("/schedule/{id}", responses=describe_errors(403, 404, 409))
def change_entry(id: str, changes: EntryChanges, context: UserContext) -> Entry:
    """Update only the fields in the body. A new time reschedules a finished entry."""
    return schedule.update_entry(context, id, changes)


@router.post("/schedule/{id}/snooze", responses=describe_errors(404, 409))
def snooze_alert(id: str, body: SnoozeRequest, context: UserContext) -> Entry:
    """Hide the alert of a reminder or timer, and alert again after `minutes`."""
    return schedule.snooze_alert(context, id, body.minutes, body.occurrence_at)


@router.post("/schedule/{id}/done", responses=describe_errors(404, 409))
def dismiss_alert(id: str, context: UserContext, body: DismissRequest | None = None) -> Entry:
    """Dismiss the alert. A repeating entry continues."""
    return schedule.dismiss_alert(context, id, body.occurrence_at if body else None)


@router.post("/schedule/{id}/cancel", responses=describe_errors(404))
def cancel_entry(id: str, context: UserContext) -> Entry:
    """Cancel the entry and remove its alert. This is idempotent."""
    return schedule.cancel_entry(context, id)


@router.get("/schedule/{id}/firings", responses=PAGINATED_RESPONSE | describe_errors(404))
def list_firings(
    id: str, query: Annotated[PageQuery, Query()], context: UserContext, request: Request, response: Response
) -> Sequence[Firing]:
    """List the entry's firings, latest first."""
    firings = schedule.list_firings(context, id, query.fetch_limit, query.cursor)
    return query.paginate_rows(firings, request, response)
