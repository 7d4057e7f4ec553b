"""The supported range of years, and the English names of weekdays and months."""

# One year below datetime's limit, so that no offset or look-ahead overflows.
MIN_YEAR, MAX_YEAR = 1900, 9998
WEEKDAY_NAMES = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
MONTH_NAMES = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)


def parse_weekday(word: str) -> int | None:
    """Return the weekday index (Monday is 0) for "mo", "mon", "tues", "monday" or "mondays", or None."""
    word = word.strip().lower().rstrip(".")
    matches = (index for index, name in enumerate(WEEKDAY_NAMES) if f"{name}s".startswith(word))
    return next(matches, None) if len(word) >= 2 else None


def parse_month(word: str) -> int | None:
    matches = (number for number, name in enumerate(MONTH_NAMES, 1) if name.startswith(word.lower()))
    return next(matches, None) if len(word) >= 3 else None
