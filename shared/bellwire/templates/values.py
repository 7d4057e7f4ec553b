"""Notification data: lossless JSON parsing, missing values, and formatting as text or JSON."""

import json
import re
from collections.abc import Iterable
from decimal import Decimal
from typing import Any, Self

from jinja2 import ChainableUndefined, Undefined

from bellwire.common.json_numbers import Number
from bellwire.templates.numeric_text import NUMERIC_PATTERN, NumericText, mark_numeric_text, parse_number

MISSING_KEY_DELIMITER = "\udfff"  # Cannot collide: Postgres cannot store an unpaired surrogate.

_find_convertible_value = re.compile(f'null|"{NUMERIC_PATTERN}"').search


class Missing(ChainableUndefined):
    """An absent or null field. Every operation on it renders as an empty string."""

    __slots__ = ()

    def _return_self(self, *args: object, **kwargs: object) -> Self:
        return self

    def _return_false(self, other: object) -> bool:
        return False

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __pow__ = __rpow__ = _return_self  # type: ignore[assignment]
    __truediv__ = __rtruediv__ = __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = _return_self  # type: ignore[assignment]
    __neg__ = __pos__ = _return_self  # type: ignore[assignment]
    __lt__ = __le__ = __gt__ = __ge__ = _return_false  # type: ignore[assignment]
    __hash__ = ChainableUndefined.__hash__

    def __eq__(self, other: object) -> bool:
        return is_missing(other)

    def __format__(self, spec: str) -> str:
        return ""

    def __call__(self, *args: object, **kwargs: object) -> Any:
        """Resolve `order.items()` to the dict method. Without the call, `order.items` is a data field."""
        container, name = self._undefined_obj, self._undefined_name
        if isinstance(container, dict) and name in ("items", "keys", "values", "get"):
            return getattr(container, name)(*args)
        return self


class MissingLinkKey(Missing):
    """A missing field in a link template. It prints its name between delimiters, for the renderer to find."""

    __slots__ = ()

    def __str__(self) -> str:
        return f"{MISSING_KEY_DELIMITER}{self._undefined_name or ''}{MISSING_KEY_DELIMITER}"

    def __format__(self, spec: str) -> str:
        return str(self)


MISSING = Missing()

_decode_json = json.JSONDecoder(parse_float=Number).raw_decode
_decode_json_with_long_integers = json.JSONDecoder(parse_float=Number, parse_int=parse_number).raw_decode
_encode_json = json.JSONEncoder(ensure_ascii=False).encode


def parse_data(data_json: str) -> dict[str, Any]:
    try:
        data: dict[str, Any] = _decode_json(data_json)[0]
    except ValueError:  # An integer exceeds Python's digit limit, which is at least 640.
        data = _decode_json_with_long_integers(data_json)[0]
    return data


def is_missing(value: object) -> bool:
    return value is None or isinstance(value, Undefined)


def build_variables(data: dict[str, Any], data_json: str) -> dict[str, Any]:
    """Return `data` with its nulls missing and its numeric strings as `NumericText`."""
    if not _find_convertible_value(data_json):
        return data
    return {key: _convert_value(value) for key, value in data.items() if value is not None}


def _convert_value(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _convert_value(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_convert_value(item) for item in value]
    return MISSING if value is None else mark_numeric_text(value)


def format_text(value: object) -> str:
    """Format `value` as template output."""
    if type(value) is str:
        return value
    if type(value) is int or isinstance(value, NumericText | Undefined):
        return str(value)
    if isinstance(value, str):
        return value
    return "" if value is None or callable(value) else format_json(value)


def format_json(value: object) -> str:
    """Serialize `value` as JSON. Unlike json.dumps, preserve the digits of each `Number`."""
    if isinstance(value, str | int):
        return _encode_json(value)
    if isinstance(value, Number):
        return repr(value)
    if isinstance(value, float):  # Computed by a template. A float has 15 significant digits.
        return format(Decimal(repr(float(f"{value:.15g}"))), "f")
    if isinstance(value, dict):
        members = (f"{_encode_json(format_text(key))}: {format_json(item)}" for key, item in value.items())
        return f"{{{', '.join(members)}}}"
    if isinstance(value, Iterable) and not is_missing(value):
        return f"[{', '.join(map(format_json, value))}]"
    return "null"
