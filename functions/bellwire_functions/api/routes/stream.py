"""Server-sent events."""

import asyncio
import math
import random
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Annotated, Any

from fastapi import Depends, Header, Request
from sse_starlette.sse import EventSourceResponse, SendTimeoutError
from starlette.types import Receive, Scope, Send

from bellwire_functions.api.dependencies import CallerContext, UserContext
from bellwire_functions.api.problems import ApiError
from bellwire_functions.api.routing import create_authenticated_router
from bellwire_functions.api.stream_broker import STREAM_ID_HEADER, Listener, StreamBroker

router = create_authenticated_router("Stream")

# Jitter keeps clients that connected together from reconnecting together.
LIFETIME_RANGE_SECONDS = (240, 285)
HEARTBEAT_INTERVAL_SECONDS = 15
SEND_TIMEOUT_SECONDS = 10

_EVENT_SCHEMA = {
    "type": "object",
    "properties": {
        "event": {"enum": ["notification", "unread", "alert"]},
        "data": {"type": "string", "contentMediaType": "application/json"},
    },
}
_RESPONSES: dict[int | str, dict[str, Any]] = {
    200: {"content": {"text/event-stream": {"schema": _EVENT_SCHEMA}}}
}


class EventStreamResponse(EventSourceResponse):
    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with suppress(SendTimeoutError):  # The client stopped reading, which is not a server error.
            await super().__call__(scope, receive, send)


async def _add_listener(
    context: UserContext,
    request: Request,
    replaced_id: Annotated[
        str | None,
        Header(
            alias="Bellwire-Replaces-Stream",
            description=f"The {STREAM_ID_HEADER} header of this client's previous stream, to end it.",
        ),
    ] = None,
) -> AsyncIterator[Listener]:
    broker: StreamBroker = request.app.state.stream_broker
    listener = broker.add_listener(context.user_id, replaced_id)
    try:
        yield listener
    finally:
        broker.remove_listener(listener)


async def choose_lifetime_seconds(context: CallerContext) -> float:
    """Return a random lifetime that ends no later than the caller's token expires."""
    expires_at = context.caller.expires_at
    return min(random.uniform(*LIFETIME_RANGE_SECONDS), expires_at - time.time() if expires_at else math.inf)


@router.get("/stream", response_class=EventStreamResponse, status_code=200, responses=_RESPONSES)
async def open_stream(
    listener: Annotated[Listener, Depends(_add_listener)],
    lifetime_seconds: Annotated[float, Depends(choose_lifetime_seconds)],
) -> EventStreamResponse:
    """Stream `notification`, `unread` and `alert` events. When the stream ends, reconnect and refetch."""
    clock = asyncio.get_running_loop().time
    deadline = clock() + lifetime_seconds
    # Wait for the first poll, so that no event is lost between the client's fetch and its stream.
    if not (first_events := await listener.read_events()) and not listener.is_evicted:
        raise ApiError(503, "unavailable", "The database is unavailable. Try again.")

    async def generate_events() -> AsyncIterator[bytes]:
        yield first_events
        while (remaining := deadline - clock()) > 0 and (events := await listener.read_events(remaining)):
            yield events

    return EventStreamResponse(
        generate_events(),
        headers={STREAM_ID_HEADER: listener.id},
        ping=HEARTBEAT_INTERVAL_SECONDS,
        sep="\n",
        send_timeout=SEND_TIMEOUT_SECONDS,
    )
