"""JSON body parsing. It rejects values that Python's parser accepts but Postgres cannot store."""

import json
import math
from typing import Any

from starlette.requests import Request

from bellwire.common.json_numbers import Number
from bellwire.common.validation import check_text
from bellwire.errors import Invalid
from bellwire_functions.api.problems import ApiError, Location, format_field_name

MAX_BODY_BYTES = 1024 * 1024
MAX_NESTING_DEPTH = 100  # Above every field's limit, and below the recursion limit of every parser.
_NESTING_ERROR = "is nested too deeply; flatten it"


async def read_body(request: Request) -> bytes:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            message = f"exceeds {MAX_BODY_BYTES:,} bytes; split it into several requests"
            raise ApiError(413, "too_large", message, "body")
    return bytes(body)


def parse_json(body: bytes) -> Any:
    try:
        value = json.loads(body, parse_int=_parse_integer, parse_float=Number)
    except RecursionError:
        raise Invalid("body", _NESTING_ERROR) from None
    except ValueError as error:
        raise Invalid("body", f"is not valid JSON: {error}") from None
    check_storable(value)
    return value


def _parse_integer(digits: str) -> float:
    """Map an integer beyond the float range to infinity, so that `check_storable` reports its field."""
    return int(digits) if math.isfinite(float(digits)) else math.inf


def check_storable(value: Any, location: Location = ()) -> None:
    if len(location) > MAX_NESTING_DEPTH:
        raise Invalid(format_field_name(location[:1]), _NESTING_ERROR)
    if isinstance(value, str):
        try:
            check_text(value)
        except ValueError as error:
            raise Invalid(format_field_name(location), str(error)) from None
    elif isinstance(value, float) and not math.isfinite(value):
        raise Invalid(format_field_name(location), "is NaN or too large a number; send it as a string")
    elif isinstance(value, list):
        for index, item in enumerate(value):
            check_storable(item, (*location, index))
    elif isinstance(value, dict):
        for key, item in value.items():
            check_storable(key, (*location, key))
            check_storable(item, (*location, key))
