"""Strings in a notification's data that spell a number, such as "19.90"."""

import operator
import re
from collections.abc import Callable
from fractions import Fraction
from typing import Any, Self

from bellwire.common.json_numbers import Number
from bellwire.templates.budget import charge_steps, current_budget

# The exponent requires a sign, as Python writes it, so that a hexadecimal id such as "12e4" is text.
NUMERIC_PATTERN = r"-?[0-9]+(?:\.[0-9]+)?(?:[eE][+-][0-9]+)?"
MAX_INTEGER_DIGITS = 639  # Python's configurable digit limit for int() is at least 640.
_MAX_UNMETERED_DIGITS = 40
_MAX_DECIMAL_OPERAND = 1e30

_match_numeric = re.compile(NUMERIC_PATTERN).fullmatch
_NUMERIC_FORMAT_SPEC = re.compile(r"[bdeEfFgGnoxX%,_]$|^0[0-9]+$")


def parse_number(value: Any) -> Any:
    """Return the number that `value` spells, or `value` itself if it is not a numeric string."""
    if not (isinstance(value, str) and _match_numeric(value)):
        return value
    text = str(value)
    if len(text) > _MAX_UNMETERED_DIGITS and current_budget.get(None) is not None:
        charge_steps(len(text) // 8)  # `in`, `sort` and `max` parse one operand for every comparison.
    return int(text) if text.lstrip("-").isdigit() and len(text) <= MAX_INTEGER_DIGITS else Number(text)


def parse_decimal_operands(*operands: Any) -> list[Fraction] | None:
    """Return exact decimal values if `operands` are numbers with a float, so that 19.9 * 100 is 1990."""
    numbers = [parse_number(each) if isinstance(each, NumericText) else each for each in operands]
    if all(isinstance(each, int) for each in numbers) or not all(
        isinstance(each, int | float) and abs(each) < _MAX_DECIMAL_OPERAND for each in numbers
    ):
        return None
    return [Fraction(float.__repr__(each) if isinstance(each, float) else each) for each in numbers]


def mark_numeric_text(value: Any) -> Any:
    return NumericText(value) if type(value) is str and _match_numeric(value) else value


def _build_arithmetic(operation: Callable[[Any, Any], Any]) -> tuple[Any, Any]:
    """Return the forward and the reflected method for `operation`."""
    return (
        lambda self, other: operation(parse_number(self), parse_number(other)),
        lambda self, other: operation(parse_number(other), parse_number(self)),
    )


def _build_ordering(operation: Callable[[Any, Any], Any]) -> Any:
    def compare_values(self: str, other: Any) -> Any:
        other = parse_number(other)
        return operation(str(self) if isinstance(other, str) else parse_number(self), other)

    return compare_values


def _is_plain_text(value: object) -> bool:
    return isinstance(value, str) and not isinstance(value, NumericText)


class NumericText(str):
    """A string that prints unchanged, and is a number in arithmetic, comparisons and numeric formats."""

    __slots__ = ()

    __sub__, __rsub__ = _build_arithmetic(operator.sub)
    __truediv__, __rtruediv__ = _build_arithmetic(operator.truediv)
    __floordiv__, __rfloordiv__ = _build_arithmetic(operator.floordiv)
    __pow__, __rpow__ = _build_arithmetic(operator.pow)
    __lt__, __le__ = _build_ordering(operator.lt), _build_ordering(operator.le)
    __gt__, __ge__ = _build_ordering(operator.gt), _build_ordering(operator.ge)
    __hash__ = str.__hash__

    def __add__(self, other: Any) -> Any:
        return str(self) + other if _is_plain_text(other) else parse_number(self) + parse_number(other)

    def __radd__(self, other: Any) -> Any:
        return other + (str(self) if isinstance(other, str) else parse_number(self))

    def __mul__(self, other: Any) -> Any:
        return parse_number(self) * (other if _is_plain_text(other) else parse_number(other))

    __rmul__ = __mul__

    def __mod__(self, other: Any) -> Any:
        return parse_number(self) % parse_number(other)

    def __rmod__(self, other: Any) -> Any:
        return NotImplemented if isinstance(other, str) else other % parse_number(self)

    def __eq__(self, other: object) -> bool:
        # "007" and "7" are different codes, but "20.0" and "20.00" are the same amount.
        if _is_plain_text(other) or (isinstance(other, str) and "." not in self and "." not in other):
            return str(self) == str(other)
        return bool(parse_number(self) == parse_number(other))

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __neg__(self) -> Any:
        return -parse_number(self)

    def __pos__(self) -> Any:
        return parse_number(self)

    def __abs__(self) -> Any:
        return abs(parse_number(self))

    def __round__(self, digits: int | None = None) -> Any:
        return round(parse_number(self), digits)

    def __int__(self) -> int:
        return int(parse_number(self))

    def __float__(self) -> float:
        return float(str(self))

    def __format__(self, spec: str) -> str:
        return format(parse_number(self) if _NUMERIC_FORMAT_SPEC.search(spec) else str(self), spec)

    def lower(self) -> Self:
        """Keep the class, because the `sort`, `min` and `max` filters compare lowercased strings."""
        return type(self)(super().lower())
