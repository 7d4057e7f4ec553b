"""The `bellwire.notify` function for Python apps. Its dependencies are imported on the first call."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from datetime import datetime
from typing import TYPE_CHECKING, Any

from bellwire.common.json_numbers import Number
from bellwire.errors import Invalid

if TYPE_CHECKING:
    from sqlalchemy import Connection
    from sqlalchemy.orm import Session

MAX_NUMBER_DIGITS = 16_383  # Postgres's limit for the digits after the decimal point.
_SCALAR_TYPES = {str, int, float, bool, type(None)}

NOTIFY_QUERY = """
    select bellwire.notify(
        cast(:user_id as text), cast(:type as text), cast(cast(:data as text) as jsonb),
        cast(:dedupe_key as text), cast(:subject as text),
        cast(:send_at as timestamptz), cast(:expires_at as timestamptz))
"""


def notify(
    connection_or_session: Connection | Session,
    user_id: object,
    type: str,
    data: Mapping[str, Any] | None = None,
    *,
    dedupe_key: str | None = None,
    subject: str | None = None,
    send_at: datetime | None = None,
    expires_at: datetime | None = None,
) -> int | None:
    """Notify a user when the caller's transaction commits, and return the notification's id.

    `data` may contain dates, UUIDs and decimals. A value that Postgres cannot store raises `Invalid` before
    any statement runs, so the transaction stays usable.
    """
    from sqlalchemy import text

    if isinstance(user_id, Iterable) and not isinstance(user_id, str | bytes):
        raise Invalid(
            "user_id",
            f"must be one id, not a {user_id.__class__.__name__}. Several users need notify_users, "
            "which this release does not have yet; call notify once for each id",
        )
    data_json = serialize_data(data)
    text_arguments = {"user_id": user_id, "type": type, "dedupe_key": dedupe_key, "subject": subject}
    time_arguments = {"send_at": send_at, "expires_at": expires_at}
    for name, instant in time_arguments.items():
        if instant is not None and instant.utcoffset() is None:
            raise Invalid(name, f"{instant} needs a time zone")
    validated = {name: _validate_text_argument(name, value) for name, value in text_arguments.items()}
    notification_id: int | None = connection_or_session.scalar(
        text(NOTIFY_QUERY), {**validated, **time_arguments, "data": data_json}
    )
    return notification_id


def serialize_data(data: Mapping[str, Any] | None) -> str:
    """Return `data` as JSON text, with decimals as numbers. Raise `Invalid` if Postgres cannot store it."""
    from pydantic_core import PydanticSerializationError, to_json

    data = dict(data or {})
    try:
        data_json = to_json(data, inf_nan_mode="null").decode()
    except PydanticSerializationError as error:
        raise Invalid("data", str(error)) from None
    if "\\u0000" in data_json.replace("\\\\", ""):
        raise Invalid("data", "Postgres cannot store a NUL character")
    if _SCALAR_TYPES.issuperset(map(type, data.values())):
        return data_json
    import json

    return _restore_numbers(json.loads(data_json, parse_int=Number, parse_float=Number), data)


def _restore_numbers(serialized: Any, original: Any) -> str:
    """Encode `serialized`, pydantic's JSON value for `original`, with the exact numbers of `original`.

    Pydantic writes a `Decimal` as a string and a `Number` as a float, and has no hook for either.
    """
    from decimal import Decimal

    from pydantic_core import to_json

    if isinstance(original, Number) or (isinstance(original, Decimal) and serialized == str(original)):
        return _encode_number(str(original))
    if not isinstance(serialized, dict | list):
        return repr(serialized) if isinstance(serialized, Number) else to_json(serialized).decode()
    if hasattr(original, "model_dump"):
        original = original.model_dump(by_alias=True)
    if isinstance(original, Mapping):
        original = original.values()
    elif isinstance(serialized, dict):  # A dataclass.
        original = [getattr(original, key, None) for key in serialized]
    if not (isinstance(original, Collection) and len(original) == len(serialized)):
        original = [None] * len(serialized)  # An exhausted iterator, or a custom serializer's input.
    if isinstance(serialized, list):
        return f"[{','.join(map(_restore_numbers, serialized, original))}]"
    values = map(_restore_numbers, serialized.values(), original)
    members = (f"{to_json(key).decode()}:{value}" for key, value in zip(serialized, values, strict=True))
    return f"{{{','.join(members)}}}"


def _encode_number(literal: str) -> str:
    from contextlib import suppress
    from decimal import Decimal, InvalidOperation

    with suppress(InvalidOperation):  # The exponent exceeds the range of Decimal.
        number = Decimal(literal)
        if not number.is_finite():
            return "null"
        if max(number.adjusted(), -int(number.as_tuple().exponent)) <= MAX_NUMBER_DIGITS:
            return str(number)
    raise Invalid("data", f"the number {literal:.40} has more than {MAX_NUMBER_DIGITS:,} digits; round it")


def _validate_text_argument(name: str, value: object) -> str | None:
    from bellwire.common.validation import check_text

    try:
        return None if value is None else check_text(str(value))
    except ValueError as error:
        raise Invalid(name, str(error)) from None
