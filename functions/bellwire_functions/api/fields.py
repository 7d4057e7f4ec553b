"""Request field types for user ids and timestamps."""

from datetime import UTC, datetime
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, WithJsonSchema

from bellwire.common.ids import MAX_ID_LENGTH, validate_id
from bellwire.common.timestamps import parse_timestamp
from bellwire.common.validation import check_text

VALID_YEARS = range(1970, 3000)


def _convert_integer_to_text(value: Any) -> Any:
    return str(value) if type(value) is int else value


def _parse_instant(value: Any) -> datetime:
    quoted, example = f"{value!r:.60}", "2030-01-31T09:00:00Z"
    if type(value) not in (str, int, float):
        raise ValueError(f"{quoted} is not a date and time; use the form {example}")
    instant = parse_timestamp(check_text(str(value)))
    if instant.tzinfo is None:
        raise ValueError(f"{quoted} has no time zone; end it in Z or an offset, like {example}")
    if instant.year not in VALID_YEARS:
        raise ValueError(f"{quoted} is outside the years {VALID_YEARS[0]} to {VALID_YEARS[-1]}")
    return instant.astimezone(UTC)


UserId = Annotated[
    str,
    AfterValidator(validate_id),
    BeforeValidator(_convert_integer_to_text),
    WithJsonSchema({"type": ["string", "integer"], "minLength": 1, "maxLength": MAX_ID_LENGTH}),
]
Instant = Annotated[datetime, BeforeValidator(_parse_instant, json_schema_input_type=datetime | float)]
