"""The declaration and validation of one typed job argument."""

import reprlib
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, StringConstraints, TypeAdapter, ValidationError, model_validator

from bellwire.common.validation import CaseInsensitive, match_case_insensitive
from bellwire.config.base import ConfigModel
from bellwire.config.job_paths import (
    PlaceholderValues,
    substitute_placeholders,
    validate_path_in_roots,
    validate_root,
)

ArgumentValue = bool | int | float | str

MAX_TEXT_LENGTH = 1000
MAX_SAFE_INTEGER = 2**53 - 1  # JavaScript's Number.MAX_SAFE_INTEGER.

_TEXT_ADAPTER = TypeAdapter[ArgumentValue](
    Annotated[str, StringConstraints(strict=True, max_length=MAX_TEXT_LENGTH)]
)
_TYPE_ADAPTERS: dict[str, TypeAdapter[ArgumentValue]] = {
    "string": _TEXT_ADAPTER,
    "path": _TEXT_ADAPTER,
    "integer": TypeAdapter(Annotated[int, Field(ge=-MAX_SAFE_INTEGER, le=MAX_SAFE_INTEGER)]),
    "number": TypeAdapter(Annotated[float, Field(allow_inf_nan=False)]),
    "boolean": TypeAdapter(Annotated[bool, CaseInsensitive]),
}


class Argument(ConfigModel):
    type: Annotated[Literal["string", "integer", "number", "boolean", "path"], CaseInsensitive]
    description: str = ""
    default: ArgumentValue | None = None  # None makes the argument required.
    choices: Annotated[tuple[ArgumentValue, ...], Field(min_length=1)] | None = None
    roots: tuple[Annotated[str, AfterValidator(validate_root)], ...] = ()

    @model_validator(mode="after")
    def _validate_declaration(self) -> Self:
        if self.type == "path" and not self.roots:
            raise ValueError('a path needs roots, such as roots = ["/srv/{workspace}"]')
        if self.type != "path" and self.roots:
            raise ValueError('roots need type = "path"')
        if self.type == "path" and self.choices:
            raise ValueError('a path takes roots, not choices; for fixed paths use type = "string"')
        key = "choices"
        try:
            self._list_choices()
            key = "default"
            if self.default is not None:
                self.validate_value(None, {"workspace": "{workspace}", "user_id": "{user_id}"})
        except ValueError as error:
            raise ValueError(f"{key}: {error}") from None
        return self

    def validate_value(self, raw_value: object, placeholders: PlaceholderValues) -> ArgumentValue:
        """Return the value to pass to the handler, or raise ValueError. None selects the default."""
        if raw_value is None:
            if self.default is None:
                raise ValueError(f"this {self.type} is required")
            raw_value = (
                substitute_placeholders(str(self.default), placeholders)
                if self.type == "path"
                else self.default
            )
        value = self._coerce_value(raw_value)
        if self.type == "path":
            return validate_path_in_roots(str(value), self.roots, placeholders)
        if choices := self._list_choices():
            choice = (
                match_case_insensitive(value, list(map(str, choices))) if isinstance(value, str) else value
            )
            if choice is None or choice not in choices:
                raise ValueError(f"{reprlib.repr(raw_value)} is not one of {', '.join(map(repr, choices))}")
            return choice
        return value

    def build_json_schema(self) -> dict[str, Any]:
        is_text = self.type in ("string", "path")
        hint = f"An absolute path inside {' or '.join(self.roots)}" if self.roots else ""
        schema = {
            "type": "string" if is_text else self.type,
            "description": ". ".join(filter(None, [self.description.rstrip("."), hint])) or None,
            "enum": self._list_choices() or None,
            "maxLength": MAX_TEXT_LENGTH if is_text else None,
            # A path's default may contain placeholders, which are not valid in a request.
            "default": None if self.default is None or self.roots else self.validate_value(None, {}),
        }
        return {key: value for key, value in schema.items() if value is not None}

    def _list_choices(self) -> list[ArgumentValue]:
        return [self._coerce_value(choice) for choice in self.choices or ()]

    def _coerce_value(self, raw_value: object) -> ArgumentValue:
        if isinstance(raw_value, bool) and self.type != "boolean":
            raise ValueError(f"{str(raw_value).lower()} is a boolean, and the type is {self.type}")
        try:
            value = _TYPE_ADAPTERS[self.type].validate_python(raw_value)
        except ValidationError as error:
            raise ValueError(f"{reprlib.repr(raw_value)}: {error.errors()[0]['msg']}") from None
        if isinstance(value, str) and "\0" in value:
            raise ValueError(f"{reprlib.repr(raw_value)} contains a NUL character")
        return value
