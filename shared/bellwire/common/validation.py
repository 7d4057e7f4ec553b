"""Base models and field validators for requests and responses."""

import re
from collections.abc import Collection
from typing import Annotated

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict

_UNSTORABLE_CHARACTER = re.compile("[\x00\ud800-\udfff]")


class RequestModel(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)


class ResponseModel(BaseModel):
    model_config = ConfigDict(from_attributes=True, use_attribute_docstrings=True)


def check_text(text: str) -> str:
    """Return `text`, or raise ValueError if it contains a character that Postgres cannot store."""
    if match := _UNSTORABLE_CHARACTER.search(text):
        kind = "a NUL character" if match[0] == "\x00" else "half a surrogate pair"
        raise ValueError(f"contains {kind} (U+{ord(match[0]):04X}); remove it")
    return text


Text = Annotated[str, AfterValidator(check_text)]

# Normalizes an enumerated value: " Urgent" becomes "urgent".
CaseInsensitive = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)


def match_case_insensitive(name: str, candidates: Collection[str]) -> str | None:
    """Return the candidate equal to `name`, or else the only one that differs in case or outer whitespace."""
    if name in candidates:
        return name
    matches = [candidate for candidate in candidates if candidate.casefold() == name.strip().casefold()]
    return matches[0] if len(matches) == 1 else None
