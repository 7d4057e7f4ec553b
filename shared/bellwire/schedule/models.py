"""Request and response models for schedule entries."""

from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    StrictFloat,
    StrictInt,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
)

from bellwire.common.json_numbers import Number
from bellwire.common.pagination import PageCursor
from bellwire.common.timestamps import Timestamp
from bellwire.common.validation import CaseInsensitive, RequestModel, ResponseModel, Text, check_text
from bellwire.recurrence.rules import Repeat

MAX_TITLE_LENGTH = 200
MAX_MESSAGE_LENGTH = 2000

Kind = Literal["reminder", "timer", "job", "prompt"]
Source = Literal["chat", "voice", "dashboard", "api"]
Status = Literal["scheduled", "fired", "done", "cancelled", "missed"]
View = Literal["upcoming", "past"]


def _build_text_validator(max_length: int) -> AfterValidator:
    def normalize_text(text: str) -> str | None:
        text = check_text(text).strip().replace("\r\n", "\n")
        if len(text) > max_length:
            raise ValueError(f"has {len(text):,} characters; the maximum is {max_length:,}")
        return text or None

    return AfterValidator(normalize_text)


def _check_duration_type(value: Any) -> Any:
    """Raise one error for a wrong type. The union would raise one for each of its members."""
    if value is not None and type(value) not in (str, int, float, Number):
        raise ValueError(f'{value!r:.60} is not a duration; use seconds, or text such as "1h 30m"')
    return value


def _convert_number_to_text(value: Any) -> Any:
    return str(value) if type(value) in (int, float) else value


def _strip_union_tag(value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    """Remove the union tag from error locations: report repeat.minutes, not repeat.interval.minutes."""
    try:
        return validate(value)
    except ValidationError as error:
        details: list[Any] = [{**detail, "loc": detail["loc"][1:]} for detail in error.errors()]
        raise ValidationError.from_exception_data(error.title, details) from None


class JobCall(RequestModel):
    name: Annotated[Text, AfterValidator(str.strip)]
    """A job from bellwire.toml."""
    args: dict[str, Any] = Field(default_factory=dict)


class Timing(RequestModel):
    model_config = ConfigDict(validate_by_name=True)

    at: Annotated[
        Text | None, BeforeValidator(_convert_number_to_text, json_schema_input_type=str | float | None)
    ] = None
    """A local date and time, one with an offset, Unix time, or a time of day."""
    after: Annotated[str | StrictInt | StrictFloat | None, BeforeValidator(_check_duration_type)] = Field(
        None, alias="in"
    )
    """A duration from now: seconds, "1h 30m" or ISO 8601."""
    time_zone: Text | None = None
    """An IANA name, such as Europe/Berlin, or a UTC offset. By default, the user's."""
    repeat: Annotated[Repeat | None, WrapValidator(_strip_union_tag)] = None


class EntryChanges(Timing):
    title: Annotated[str, _build_text_validator(MAX_TITLE_LENGTH)] | None = None
    """By default, derived from the message, the duration or the job name."""
    message: Annotated[str, _build_text_validator(MAX_MESSAGE_LENGTH)] | None = None
    """A reminder's text, or a prompt's question."""
    job: JobCall | None = None
    follow_user: bool = False
    """Keep the local time when the user's time zone changes."""


class NewEntry(EntryChanges):
    kind: Annotated[Kind, CaseInsensitive] = "reminder"
    source: Annotated[Source, CaseInsensitive] = "api"
    workspace: Annotated[Text, Field(min_length=1, max_length=255)] | None = None
    """Only the service key may set it. A user's workspace comes from their token."""


class Entry(ResponseModel):
    id: str
    kind: Kind
    title: str
    message: str | None
    due_at: Timestamp
    """The next occurrence while the entry is scheduled, and the last occurrence afterwards."""
    time_zone: str | None
    repeat: Repeat | None
    job: JobCall | None
    status: Status
    source: Source
    workspace: str | None
    follow_user: bool
    created_at: Timestamp
    last_fired_at: Timestamp | None
    snoozed_until: Timestamp | None
    summary: str
    """The due time and the repeat as text, in the entry's time zone."""
    notes: list[str]
    """Warnings, such as a local time that a daylight saving transition skips."""

    @property
    def position(self) -> PageCursor:
        """The pagination key. It must match the generated column `sort_at`."""
        sort_at = self.due_at if self.status == "scheduled" else self.snoozed_until or self.due_at
        return sort_at, int(self.id)
