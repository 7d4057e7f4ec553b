"""The template filters that Bellwire adds or replaces. Babel is imported lazily."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, datetime, time
from decimal import Decimal, localcontext
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, quote_plus

from jinja2 import Environment, pass_environment
from jinja2.filters import do_format, make_attrgetter
from jinja2.runtime import Context

from bellwire.common.locales import DEFAULT_LOCALE, list_locale_fallbacks
from bellwire.common.timestamps import parse_date_or_timestamp
from bellwire.common.timezones import find_timezone, get_timezone, to_instant
from bellwire.templates.budget import charge_steps, measure_integer
from bellwire.templates.values import MISSING_KEY_DELIMITER, format_text, is_missing

if TYPE_CHECKING:
    from babel import Locale
    from babel.numbers import NumberPattern

TIMEZONE_CONTEXT_KEY = "\0time_zone"  # Cannot collide: stored keys never contain NUL.
USER_SOURCE_ZONE = "user"  # The `source_zone` of a value that is already in the user's local time.
COUNT_PLACEHOLDER = "\0"  # Marks a `#` from the template source, as opposed to one from the data.
MAX_DIGITS = 16_384  # The size limit of a notification's data, in bytes.
PLURAL_FORMS = ("zero", "one", "two", "few", "many", "other")
_BABEL_DATE_STEPS = 40
_CLDR_PATTERNS = {"%a": "EEE", "%A": "EEEE", "%b": "MMM", "%B": "MMMM", "%p": "a"}  # strftime -> CLDR


@pass_environment
def join_values(
    environment: Environment, values: Iterable[Any], d: object = "", attribute: str | int | None = None
) -> str:
    """Join `values` with the separator `d` (Jinja's parameter name), skipping missing values."""
    selected = map(make_attrgetter(environment, attribute), values)
    return format_text(d).join(format_text(value) for value in selected if not is_missing(value))


def format_printf(pattern: object, /, *values: object, **named_values: object) -> str:
    """Apply %-formatting to `pattern`, with booleans, lists and objects formatted as JSON."""

    def convert_argument(value: object) -> object:
        return format_text(value) if isinstance(value, bool | list | dict) else value

    named_values = {name: convert_argument(value) for name, value in named_values.items()}
    return do_format(format_text(pattern), *map(convert_argument, values), **named_values)


def encode_url_component(value: Any) -> str:
    """Encode a scalar as one URL component, or an object or a list of pairs as a query string."""
    if isinstance(value, str) or not isinstance(value, Iterable):
        text = format_text(value)
        return text.replace(".", "%2E") if text in (".", "..") else _quote_value(text, quote)
    pairs = value.items() if isinstance(value, dict) else value
    return "&".join("=".join(_quote_value(part, quote_plus) for part in (key, item)) for key, item in pairs)


def _quote_value(value: object, quote_text: Callable[..., str]) -> str:
    """Percent-encode `value`, unless it marks a missing key, in which case the link is discarded."""
    text = format_text(value)
    return text if MISSING_KEY_DELIMITER in text else quote_text(text, safe="")


def format_plural(language: str, count: object, /, **forms: object) -> str:
    """Select the CLDR plural form for `count`, and replace its first `#` with the formatted number."""
    if type(count) is float:  # Computed by the template, and possibly non-terminating, such as 10 / 3.
        count = round(count, 3) if abs(count) >= 1 else float(f"{count:.3g}")
    number, locale = Decimal(format_text(count)), _get_cldr_locale(language)
    if number.is_finite():  # A short exponent, as in "1e+999999", can stand for any number of digits.
        charge_steps(measure_integer(4 * max(abs(number.adjusted()), len(number.as_tuple().digits))))
    if number == number.to_integral_value():  # 1.0 prints as 1, so it selects the form for 1.
        number = number.to_integral_value()
    decimal_places = min(-int(number.as_tuple().exponent), MAX_DIGITS)
    with localcontext(prec=MAX_DIGITS):
        form = "zero" if number == 0 and "zero" in forms else locale.plural_form(number)
        formatted_number = _get_number_pattern(language, decimal_places).apply(number, locale)
    text = format_text(forms.get(form, forms["other"]))
    return text.replace(COUNT_PLACEHOLDER, formatted_number, 1).replace(COUNT_PLACEHOLDER, "#")


def format_local_time(
    language: str, context: Context, instant: object, format: str | None = None, source_zone: object = "UTC"
) -> str:
    """Format `instant` in the user's time zone, or in UTC with a " UTC" suffix if the zone is unknown.

    An `instant` without an offset is in `source_zone`. A date without a time is never converted.
    """
    if not instant:
        return ""
    timestamp = parse_date_or_timestamp(format_text(instant))
    if not isinstance(timestamp, datetime):
        return _format_localized_datetime(datetime.combine(timestamp, time()), format, language)
    if timestamp.tzinfo is None:
        if source_zone == USER_SOURCE_ZONE:
            return _format_localized_datetime(timestamp, format, language)
        if is_missing(source_zone):  # `get_timezone` would spend milliseconds on a spelling suggestion.
            raise ValueError("source_zone is missing")
        timestamp = to_instant(timestamp, get_timezone(format_text(source_zone), "source_zone"))
    zone = find_timezone(context.get(TIMEZONE_CONTEXT_KEY))
    local = timestamp.astimezone(zone or UTC)
    return _format_localized_datetime(local, format, language) + ("" if zone else " UTC")


def _format_localized_datetime(timestamp: datetime, format: str | None, language: str) -> str:
    if language == DEFAULT_LOCALE:
        return timestamp.strftime(format or "%a %-d %b %H:%M")
    from babel.dates import format_datetime, format_skeleton

    charge_steps(_BABEL_DATE_STEPS)
    naive, locale = timestamp.replace(tzinfo=None), _get_cldr_locale(language)
    if not format:
        return f"{format_skeleton('MMMEd', naive, locale=locale)} {naive:%H:%M}"

    def localize_directive(directive: re.Match[str]) -> str:
        pattern = _CLDR_PATTERNS.get(directive[0])
        return format_datetime(naive, pattern, locale=locale) if pattern else directive[0]

    return timestamp.strftime(re.sub("%.", localize_directive, format))


@lru_cache(maxsize=256)
def _get_number_pattern(language: str, decimal_places: int) -> NumberPattern:
    from babel.numbers import parse_pattern

    integer_pattern = _get_cldr_locale(language).decimal_formats[None].pattern.partition(".")[0]
    return parse_pattern(f"{integer_pattern}.{'0' * decimal_places}")


@cache
def _get_cldr_locale(language: str) -> Locale:
    """Return the first fallback of `language` that CLDR supports, or else English."""
    from babel import Locale, UnknownLocaleError

    for tag in list_locale_fallbacks(language):
        with suppress(UnknownLocaleError, ValueError):
            return Locale.parse(tag, sep="-")
    return Locale(DEFAULT_LOCALE)
