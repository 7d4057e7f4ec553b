"""Inbox routes."""

from collections.abc import Sequence
from typing import Annotated, Any

from fastapi import Query, Request, Response
from pydantic import Field, PlainValidator

from bellwire.app.commands import notifications
from bellwire.common.pagination import ROW_ID
from bellwire.common.validation import RequestModel, ResponseModel
from bellwire.notifications.inbox import InboxItem
from bellwire_functions.api.dependencies import UserContext
from bellwire_functions.api.fields import Instant
from bellwire_functions.api.pagination import PAGINATED_RESPONSE, PageQuery, set_server_time_header
from bellwire_functions.api.problems import describe_errors
from bellwire_functions.api.routing import create_authenticated_router

MAX_SEEN_IDS = 1000

router = create_authenticated_router("Inbox")


def _parse_item_id(value: Any) -> int:
    if not ROW_ID.fullmatch(str(value)):
        raise ValueError(f"{value!r:.60} is not a notification id; send the `id` of an inbox item")
    return int(value)


ItemId = Annotated[int, PlainValidator(_parse_item_id, json_schema_input_type=str | int)]


class InboxQuery(PageQuery):
    since: Instant | None = None
    """Only items whose `updated_at` is later. This omits late commits, so do not use it to synchronize."""


class UnreadCount(ResponseModel):
    count: int


class MarkSeenRequest(RequestModel):
    ids: list[ItemId] | None = Field(None, max_length=MAX_SEEN_IDS)
    """Only these items: the ones shown. With neither `ids` nor `at`, every item is marked."""
    at: Instant | None = None
    """Only items whose `updated_at` is not later, including late commits that were never shown."""


@router.get("/notifications", response_model=Sequence[InboxItem], responses=PAGINATED_RESPONSE)
def list_notifications(
    query: Annotated[InboxQuery, Query()], context: UserContext, request: Request, response: Response
) -> Response:
    """List the inbox items, newest first."""
    items, now = notifications.list_inbox_items(context, query.fetch_limit, query.since, query.cursor)
    set_server_time_header(response, now)
    page = query.paginate_rows(items, request, response)
    body = b"[%b]" % b",".join(item.serialize_json() for item in page)
    return Response(body, headers=response.headers, media_type="application/json")


@router.get("/notifications/unread")
def count_unread(context: UserContext) -> UnreadCount:
    """Return the unread count, for the badge."""
    return UnreadCount(count=notifications.count_unread(context))


@router.post("/notifications/seen", status_code=204)
def mark_seen(context: UserContext, body: MarkSeenRequest | None = None) -> None:
    """Clear the badge when the user opens the inbox. Pending pushes are still sent."""
    body = body or MarkSeenRequest()
    notifications.mark_seen(context, body.at, body.ids)


@router.post("/notifications/{id}/read", status_code=204, responses=describe_errors(404))
def mark_read(id: str, context: UserContext) -> None:
    """Mark one item read. Its push is skipped if it is still pending."""
    notifications.mark_read(context, id)
