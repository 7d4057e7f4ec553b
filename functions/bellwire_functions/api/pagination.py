"""Pagination parameters and the response headers of list routes."""

from collections.abc import Sequence
from datetime import datetime
from typing import Annotated, Any, Protocol, TypeVar

from fastapi import Request, Response
from pydantic import Field, PlainValidator

from bellwire.common.pagination import PageCursor, decode_cursor, encode_cursor
from bellwire.common.timestamps import format_timestamp
from bellwire.common.validation import RequestModel


class _PageItem(Protocol):
    @property
    def position(self) -> PageCursor: ...


T = TypeVar("T", bound=_PageItem)

MAX_PAGE_SIZE = 200
SERVER_TIME_HEADER = "Bellwire-Now"
PAGINATED_RESPONSE: dict[int | str, dict[str, Any]] = {
    200: {"headers": {"Link": {"description": 'The next page, as rel="next".', "schema": {"type": "string"}}}}
}


class PageQuery(RequestModel):
    limit: int = Field(50, ge=1, le=MAX_PAGE_SIZE)
    """The maximum number of items per page."""
    cursor: Annotated[Any, PlainValidator(decode_cursor, json_schema_input_type=str)] = None
    """From the Link header of the previous page."""

    @property
    def fetch_limit(self) -> int:
        """One more than `limit`. The extra row shows that there is a next page."""
        return self.limit + 1

    def paginate_rows(self, rows: Sequence[T], request: Request, response: Response) -> Sequence[T]:
        """Return the first `limit` rows, and set the Link header if there are more."""
        if len(rows) > self.limit:
            next_url = request.url.include_query_params(cursor=encode_cursor(rows[self.limit - 1].position))
            if request.headers.get("X-Forwarded-Proto") == "https":  # Cloud Run terminates TLS.
                next_url = next_url.replace(scheme="https")
            response.headers["Link"] = f'<{next_url}>; rel="next"'
        return rows[: self.limit]


def set_server_time_header(response: Response, now: datetime) -> None:
    """Send the database time, so that a client's countdowns do not depend on the device clock."""
    response.headers[SERVER_TIME_HEADER] = format_timestamp(now)
