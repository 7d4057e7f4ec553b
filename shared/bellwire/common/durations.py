"""Parser for durations such as 90, "10m", "1h 30m", "10 minutes" and "PT10M"."""

import re
from datetime import timedelta
from reprlib import repr as abbreviate

from bellwire.errors import Invalid

MAX_DURATION = timedelta(days=36_525)

_SECONDS_PER_UNIT = {
    name: seconds
    for names, seconds in [
        ("ms msec millisecond milliseconds", 0.001),
        ("s sec secs second seconds", 1),
        ("m min mins minute minutes", 60),
        ("h hr hrs hour hours", 3600),
        ("d day days", 86_400),
        ("w wk wks week weeks", 604_800),
    ]
    for name in names.split()
}
_NUMBER = r"(?:\d+(?:\.\d+)?|\.\d+)"
_COMPONENT = re.compile(rf"({_NUMBER}) ?([a-z]+)")
_COMPONENT_LIST = re.compile(rf"{_COMPONENT.pattern}(?:,? ?(?:and )?{_COMPONENT.pattern})*")
_ISO_DURATION = re.compile(
    rf"p(?:{_NUMBER}w)?(?:{_NUMBER}d)?(?:t(?=.)(?:{_NUMBER}h)?(?:{_NUMBER}m)?(?:{_NUMBER}s)?)?"
)
_CALENDAR_UNIT = re.compile(r"\d ?(?:mos?|months?|y|yrs?|years?)(?![a-z])|^p[^t]*[ym]")


def parse_duration(value: str | float, field: str) -> timedelta:
    """Parse a positive duration, or raise `Invalid` for `field`. A number is seconds; a day is 24 hours."""
    seconds = _parse_seconds(value, field) if isinstance(value, str) else value
    if isinstance(seconds, bool) or not isinstance(seconds, int | float):
        raise _build_syntax_error(value, field)
    if seconds > MAX_DURATION.total_seconds():
        raise Invalid(field, "a duration can be at most 100 years")
    if not seconds >= 1e-6:  # The negated comparison also rejects NaN.
        raise Invalid(field, "a duration must be greater than zero")
    return timedelta(seconds=seconds)


def _parse_seconds(value: str, field: str) -> float:
    text = " ".join(value.lower().split()).removeprefix("in ").removeprefix("+").removesuffix(".")
    if len(text) > 100:
        raise _build_syntax_error(value, field)
    if re.fullmatch(rf"-?{_NUMBER}", text):
        return float(text)
    if _CALENDAR_UNIT.search(text):
        raise Invalid(field, f"{abbreviate(value)} uses months or years, which vary in length; use days")
    if _ISO_DURATION.fullmatch(text.replace(",", ".")):
        text = text.replace(",", ".").replace("t", "")[1:]
    components = _COMPONENT.findall(text) if _COMPONENT_LIST.fullmatch(text) else []
    units = [_SECONDS_PER_UNIT.get(unit, 0) for _, unit in components]
    # Units must be unique and descending: "1,5h" and "5m 5m" are typing errors.
    if not units or not all(units) or units != sorted(set(units), reverse=True):
        raise _build_syntax_error(value, field)
    return sum(float(number) * unit for (number, _), unit in zip(components, units, strict=True))


def _build_syntax_error(value: object, field: str) -> Invalid:
    return Invalid(field, f'{abbreviate(value)} is not a duration; use seconds, "10m", "1h 30m" or "PT10M"')
