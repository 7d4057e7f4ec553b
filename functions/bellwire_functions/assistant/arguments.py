"""The argument models of the tools. Field docstrings become the descriptions that the model reads."""

import json
from contextlib import suppress
from typing import Annotated, Any, Self, TypeVar

from pydantic import BeforeValidator, ConfigDict, Field, StrictFloat, ValidationError, model_validator

from bellwire.common.validation import CaseInsensitive, RequestModel
from bellwire.errors import Invalid
from bellwire.recurrence.rules import Repeat
from bellwire.schedule.models import JobCall, View
from bellwire_functions.api.pagination import MAX_PAGE_SIZE
from bellwire_functions.api.problems import format_field_name
from bellwire_functions.api.request_body import check_storable

Model = TypeVar("Model", bound=RequestModel)

_SYNONYMS = {
    "timezone": "time_zone",
    "duration": "in",
    "prompt": "message",
    "question": "message",
    "entry_id": "id",
}


def _coerce_to_object(value: Any, key: str) -> Any:
    """Accept an object as JSON text, or as the bare value of `key`: "daily" for {"kind": "daily"}."""
    if isinstance(value, str):
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
            check_storable(value)
    if isinstance(value, str):
        return {key: value}
    return _drop_empty_values(value) if isinstance(value, dict) else value


def _coerce_repeat(value: Any) -> Any:
    match repeat := _coerce_to_object(value, "kind"):
        case {"kind": str(kind), **rest} if kind.lower() in ("none", "once", "never") and not rest:
            return None
    return repeat or None


def _drop_empty_values(values: dict[str, Any]) -> dict[str, Any]:
    """Drop empty values, which a model sends for unused fields when it must provide every field."""
    return {name: value for name, value in values.items() if value not in (None, "", [], {})}


def validate_model(model: type[Model], values: dict[str, Any]) -> Model:
    """Report up to five errors at once, because each retry by the model delays the user."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        messages = [f"{format_field_name(item['loc'])}: {item['msg']}" for item in error.errors()[:5]]
        raise Invalid("arguments", "; ".join(messages).replace("Value error, ", "")) from None


class Arguments(RequestModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    @classmethod
    def parse_arguments(cls, arguments: dict[str, Any]) -> Self:
        values = _drop_empty_values(arguments)
        normalized = {_SYNONYMS.get(name.lower(), name.lower()): value for name, value in values.items()}
        return validate_model(cls, normalized if len(normalized) == len(values) else values)

    @classmethod
    def build_schema(cls) -> dict[str, Any]:
        schema = cls.model_json_schema()
        return dict(_simplify_schema(schema, schema.pop("$defs", {})))


def _simplify_schema(node: Any, definitions: dict[str, Any]) -> Any:
    """Inline $ref and replace oneOf, which several model APIs reject. Drop titles to save tokens."""
    if isinstance(node, list):
        return [_simplify_schema(item, definitions) for item in node]
    if not isinstance(node, dict):
        return node
    if "$ref" in node:
        node = definitions[node["$ref"].rpartition("/")[2]] | node
    if "kind" in node.get("properties", {}):  # Its default would let a model write "daily" as {}.
        node = node | {"required": sorted({"kind", *node.get("required", [])})}
    return {
        "anyOf" if key == "oneOf" else key: _simplify_schema(value, definitions)
        for key, value in node.items()
        if key not in ("$ref", "discriminator") and not (key == "title" and isinstance(value, str))
    }


class TimedArguments(Arguments):
    title: str | None = None
    """A few words for the alert, such as "Call Dan"."""
    at: str | None = None
    """The user's local date and time, "2030-03-08 09:00", or "21:30" for the next such time. Or give `in`."""
    after: str | StrictFloat | None = Field(None, alias="in")
    """How long from now: "10m", "1h30m", or a number of seconds."""
    time_zone: str | None = None
    """An IANA zone, such as "Europe/Berlin". Leave it out to use the user's own."""
    repeat: Annotated[Repeat | None, BeforeValidator(_coerce_repeat)] = None
    """Leave it out for something that happens once."""


class ReminderArguments(TimedArguments):
    message: str | None = None
    """More detail, shown under the title."""

    @model_validator(mode="after")
    def _require_title_or_message(self) -> Self:
        if not (self.title or self.message):
            raise Invalid("title", "is required; say what to remind the user of")
        return self


class TimerArguments(Arguments):
    after: str | StrictFloat = Field(alias="in")
    """How long it runs: "10m", "1h30m", or a number of seconds."""
    title: str | None = None
    """What it is for, such as "Pasta"."""
    message: str | None = None
    """More detail, shown under the title."""


class JobArguments(TimedArguments):
    job: Annotated[JobCall, BeforeValidator(lambda job: _coerce_to_object(job, "name"))]
    """One of the allowed jobs, with its arguments."""


class PromptArguments(TimedArguments):
    message: str
    """The question, complete in itself: it is asked later, without this conversation."""


class ListArguments(Arguments):
    view: Annotated[View, CaseInsensitive] = "upcoming"
    limit: int = Field(50, ge=1, le=MAX_PAGE_SIZE)


class CancelArguments(Arguments):
    id: str
    """The entry's id, as list_reminders or the tool that made it gave it."""
