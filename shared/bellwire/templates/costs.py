"""The steps that operators, filters and methods cost, estimated from their arguments before they run."""

import re
from collections.abc import Callable, Mapping, Sequence, Sized
from typing import Any

from jinja2.sandbox import SandboxedEscapeFormatter, SandboxedFormatter

from bellwire.templates.budget import (
    CHARACTERS_PER_STEP,
    charge_steps,
    charge_value,
    measure_integer,
    measure_value,
)
from bellwire.templates.numeric_text import NumericText, parse_number

CALL_STEPS = 4
CONSTANT_TIME_FILTERS = {"first", "last", "random"}
# These iterate over their input without reading inside its items.
_SHALLOW_FILTERS = {
    "batch",
    "items",
    "list",
    "map",
    "reject",
    "rejectattr",
    "reverse",
    "select",
    "selectattr",
    "slice",
}

# The extra passes over their input, for those that run Python code or a regular expression on each word.
_TEXT_STEP_FACTORS = {
    **dict.fromkeys(("split", "splitlines", "tojson", "xmlattr"), 3),
    **dict.fromkeys(("title", "unescape", "urlencode", "wordcount"), 8),
}

_MAX_COUNT = 10**12  # Exceeds every budget, and keeps an estimate's own arithmetic small.
_WIDTH_AND_PRECISION = r"[-+ #_^0]*(\*|\d*)(?:\.(\*|\d*))?"
_DIRECTIVE = re.compile(f"%%|%{_WIDTH_AND_PRECISION}")
_KEYED_DIRECTIVE = re.compile(f"[%)]{_WIDTH_AND_PRECISION}")  # A mapping key can nest parentheses.
_find_costly_directive = re.compile(r"\d\d|[*(]").search
_DIGITS = re.compile(r"\d+")


def charge_operator(operator: str, left: Any, right: Any) -> None:
    step_count: float = CALL_STEPS + measure_value(left) + measure_value(right)
    if operator in ("*", "**"):
        left, right = (
            parse_number(each) if isinstance(each, NumericText) else each for each in (left, right)
        )
        if isinstance(left, int) and isinstance(right, int):
            if operator == "**" and abs(left) > 1 and right > 0:
                step_count += measure_integer(left.bit_length() * _get_count(right))
        elif operator == "*":
            sequence, count = (right, left) if isinstance(left, int) else (left, right)
            if isinstance(sequence, str | bytes):
                step_count += len(sequence) * _get_count(count) // CHARACTERS_PER_STEP
            elif isinstance(sequence, list | tuple):
                step_count += len(sequence) * _get_count(count)
    charge_steps(step_count)


def charge_call(name: str, value: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
    """Charge for applying the filter or the method `name` to `value`."""
    step_count: float = CALL_STEPS
    if name not in _SHALLOW_FILTERS:
        step_count += (1 + _TEXT_STEP_FACTORS.get(name, 0)) * measure_value(value)
    if kwargs:  # Sorted in reverse so that `old` precedes `new`, as it does positionally in `replace`.
        args = (*args, *(kwargs[key] for key in sorted(kwargs, reverse=True)))
    for argument in args:
        step_count += measure_value(argument)
    charge_steps(step_count)  # First, because an estimate may read the whole of each operand.
    if estimate := _ESTIMATORS.get(name):
        charge_steps(estimate(value, args))


def _get_count(value: Any) -> int:
    value = parse_number(value)
    return min(max(value, 0), _MAX_COUNT) if isinstance(value, int) else 0


def _get_length(value: Any) -> int:
    return len(value) if isinstance(value, Sized) else 1


def _estimate_padding(value: Any, args: Sequence[Any]) -> float:
    return sum(map(_get_count, args)) / CHARACTERS_PER_STEP


def _estimate_insertions(count: int, args: Sequence[Any]) -> float:
    """Estimate `count` copies of each argument, where an integer stands for that many spaces."""
    lengths = (_get_count(each) + _get_length(each) for each in args)
    return count * (1 + sum(lengths) / CHARACTERS_PER_STEP)


def _estimate_iteration(value: Any, args: Sequence[Any]) -> float:
    """Estimate a pass over `value` that resolves an attribute path such as "a.b,c" for each item."""
    lookup_count = sum(1 + each.count(".") + each[:-2].count(",") for each in args if isinstance(each, str))
    return _get_length(value) * (1 + lookup_count)


def _estimate_comparisons(value: Any, args: Sequence[Any]) -> float:
    """Estimate an iteration that also reads each argument, such as a separator, for each item."""
    argument_steps = sum(measure_value(each) - 1 for each in args)
    return _estimate_iteration(value, args) + _get_length(value) * argument_steps


def _estimate_join(value: Any, args: Sequence[Any]) -> float:
    # The filter takes the items first, and the method takes the separator first.
    if isinstance(value, str | bytes) and args:
        return _estimate_comparisons(value, args) + _get_length(args[0]) * measure_value(value)
    return _estimate_comparisons(value, args)


def _estimate_sum(value: Any, args: Sequence[Any]) -> float:
    # Each addition copies the partial result if `start` is a list.
    is_concatenation = any(isinstance(each, list | tuple) for each in args)
    copied_steps = measure_value([value, args]) / CHARACTERS_PER_STEP if is_concatenation else 0
    return _estimate_comparisons(value, args) + _get_length(value) * copied_steps


def _estimate_replace(value: Any, args: Sequence[Any]) -> float:
    if len(args) < 2:
        return 0
    old, new = args[:2]
    if isinstance(value, str):  # The filter converts its arguments.
        old, new = str(old), str(new)
    count = min([value.count(old), *(each for each in args[2:] if isinstance(each, int) and each >= 0)])
    return float(count * (1 + len(new)) / CHARACTERS_PER_STEP)


def _estimate_percent_format(pattern: Any, args: Sequence[Any]) -> float:
    """Estimate %-formatting or strftime."""
    pattern = str(pattern)
    if len(pattern) < 40 and not _find_costly_directive(pattern):  # Such as "%.2f" or "%H:%M".
        return len(pattern)
    character_count = 0.0
    directives = (_KEYED_DIRECTIVE if "%(" in pattern else _DIRECTIVE).findall(pattern)
    for directive in directives:
        for width in filter(None, directive):
            if width != "*":
                character_count += float(width)
            else:
                character_count += sum(_get_count(abs(each)) for each in args if isinstance(each, int))
    # A mapping key can repeat one argument in every directive.
    repeated_steps = pattern.count("%(") * max(map(measure_value, args), default=0) if "%(" in pattern else 0
    return 2 * len(directives) + character_count / CHARACTERS_PER_STEP + repeated_steps


def _estimate_local_time(value: Any, args: Sequence[Any]) -> float:
    if not args:
        return 50
    patterns = [each for each in args if isinstance(each, str)]
    return 50 + sum(_estimate_percent_format(each, ()) + 8 * each.count("%") for each in patterns)


def _estimate_round(value: Any, args: Sequence[Any]) -> float:
    """Estimate the power of ten that rounding to a precision computes."""
    precisions = (abs(each) for each in map(parse_number, args) if isinstance(each, int))
    return measure_integer(4 * sum(map(_get_count, precisions)))


def _estimate_wordwrap(value: Any, args: Sequence[Any]) -> float:
    width = min(
        (
            each
            for each in map(parse_number, args)
            if type(each) is not bool and isinstance(each, int | float)
        ),
        default=79,
    )
    line_count = 2 * len(value) / max(width, 1) + len(value.splitlines())
    return len(value) + line_count * (8 + measure_value(args))


def _estimate_urlize(value: Any, args: Sequence[Any]) -> float:
    """Estimate regular expressions that backtrack over the punctuation in each word."""
    words = str(value).split()
    backtracking_steps = sum(len(word) * sum(map(word.count, "()<>.,@-&")) for word in words) / 4
    return len(words) * (4 + measure_value(args)) + sum(map(len, words)) + backtracking_steps


def _estimate_search(value: Any, args: Sequence[Any]) -> float:
    """Estimate a search that compares each character of `value` with each one of an argument."""
    return _get_length(value) * sum(map(_get_length, args)) / CHARACTERS_PER_STEP**2


def _estimate_codec(value: Any, args: Sequence[Any]) -> float:
    is_quadratic = re.search("punycode|idna", str(args), re.IGNORECASE)
    return len(value) ** 2 if is_quadratic else len(value) / 4


_ESTIMATORS: dict[str, Callable[[Any, Sequence[Any]], float]] = {
    **dict.fromkeys(_SHALLOW_FILTERS, _estimate_iteration),
    **dict.fromkeys(("center", "ljust", "rjust", "zfill", "to_bytes"), _estimate_padding),
    **dict.fromkeys(("dictsort", "groupby", "max", "min", "sort", "unique"), _estimate_comparisons),
    **dict.fromkeys(("trim", "strip", "lstrip", "rstrip", "startswith", "endswith"), _estimate_search),
    **dict.fromkeys(("rfind", "rindex", "rpartition", "rsplit"), _estimate_search),
    **dict.fromkeys(("encode", "decode"), _estimate_codec),
    **dict.fromkeys(
        ("batch", "slice"), lambda value, args: _get_length(value) + 2 * sum(map(_get_count, args))
    ),
    "expandtabs": lambda value, args: _estimate_insertions(
        value.count("\t" if isinstance(value, str) else b"\t"), args
    ),
    "format": _estimate_percent_format,
    "indent": lambda value, args: _estimate_insertions(len(value.splitlines()) + 1, args),
    "join": _estimate_join,
    "local": _estimate_local_time,
    "plural": lambda value, args: 60,
    "pprint": lambda value, args: 40 * measure_value(value),
    "replace": _estimate_replace,
    "round": _estimate_round,
    "striptags": lambda value, args: len(value) / 2 + value.count("<") * (2 + len(value) / 4096),
    "sum": _estimate_sum,
    "translate": lambda value, args: len(value) * measure_value(args),
    "urlize": _estimate_urlize,
    "wordwrap": _estimate_wordwrap,
}


class MeteredFormatter(SandboxedFormatter):
    """The implementation of `str.format`. It charges for each field once its nested widths are resolved."""

    def get_field(self, field_name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Any, str]:
        charge_steps(4 * CALL_STEPS + len(field_name))
        value, key = super().get_field(field_name, args, kwargs)
        return charge_value(value), key

    def format_field(self, value: Any, format_spec: str) -> Any:
        charge_steps(sum(map(float, _DIGITS.findall(format_spec))) / CHARACTERS_PER_STEP)
        return super().format_field(value, format_spec)


class MeteredEscapeFormatter(MeteredFormatter, SandboxedEscapeFormatter):
    """The implementation of `Markup.format`."""
