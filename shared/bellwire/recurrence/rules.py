"""The six request models of the `repeat` field."""

import re
from reprlib import repr as abbreviate
from typing import Annotated, Literal, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator

from bellwire.common.dates import WEEKDAY_NAMES, parse_weekday
from bellwire.common.durations import MAX_DURATION
from bellwire.errors import Invalid
from bellwire.recurrence.calendar import MIN_INTERVAL_SECONDS
from bellwire.recurrence.rule_sets import MAX_CALENDAR_LENGTH, RuleSet, parse_rule_set

DayCode = Literal["mon", "tue", "wed", "thu", "fri", "sat", "sun"]
DAY_CODES: tuple[DayCode, ...] = get_args(DayCode)
_EMPTY_RULE_SET = RuleSet("")


class _RepeatModel(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Daily(_RepeatModel):
    """Every day, at the start's wall time."""

    kind: Literal["daily"] = "daily"

    def format_description(self) -> str:
        return "every day"


class Weekdays(_RepeatModel):
    """Monday to Friday, at the start's wall time."""

    kind: Literal["weekdays"] = "weekdays"

    def format_description(self) -> str:
        return "every weekday"


class Weekly(_RepeatModel):
    """On the given days, at the start's wall time."""

    kind: Literal["weekly"] = "weekly"
    days: tuple[DayCode, ...] = Field(min_length=1)

    @field_validator("days", mode="before")
    @classmethod
    def _parse_days(cls, days: object) -> object:
        if not isinstance(days, str | list | tuple):
            return days
        text = days if isinstance(days, str) else ",".join(map(str, days))
        terms = re.split(r"[\s,;/&]+", re.sub(r"\s*-\s*", "-", text.lower()))
        numbers = {number for term in terms if term not in ("", "and") for number in _parse_day_range(term)}
        if not numbers:
            raise ValueError('specify at least one day, such as ["mon"]')
        return [DAY_CODES[number] for number in sorted(numbers)]

    def format_description(self) -> str:
        *others, last = (WEEKDAY_NAMES[DAY_CODES.index(day)].title() for day in self.days)
        return f"every {', '.join(others)} and {last}" if others else f"every {last}"


class Interval(_RepeatModel):
    """Every so many minutes of elapsed time, whatever the clocks do."""

    kind: Literal["interval"] = "interval"
    minutes: int = Field(ge=MIN_INTERVAL_SECONDS // 60, le=MAX_DURATION.days * 1440)

    def format_description(self) -> str:
        if self.minutes % 60:
            return f"every {self.minutes} minutes"
        return "every hour" if self.minutes == 60 else f"every {self.minutes // 60} hours"


class Cron(_RepeatModel):
    """A five-field cron line, such as "0 9 * * 1-5"."""

    kind: Literal["cron"] = "cron"
    expression: str = Field(max_length=1000)

    @field_validator("expression")
    @classmethod
    def _normalize_expression(cls, expression: str) -> str:
        return " ".join(expression.split())

    def format_description(self) -> str:
        return f"on the cron schedule {self.expression}"


class RRule(_RepeatModel):
    """An RFC 5545 rule, such as "FREQ=MONTHLY;BYDAY=-1FR", with optional DTSTART, EXDATE and RDATE lines."""

    kind: Literal["rrule"] = "rrule"
    rule: str = Field(max_length=MAX_CALENDAR_LENGTH)

    @field_validator("rule")
    @classmethod
    def _normalize_rule(cls, rule: str) -> str:
        try:
            return parse_rule_set(rule).format_text()
        except Invalid as error:
            raise ValueError(error.message) from None

    def format_description(self) -> str:
        rule, _, added, excluded = parse_rule_set(self.rule)
        parts = [f"by the rule {rule}" if rule else "on listed dates"]
        for adjective, dates in ("added", added if rule else ()), ("excluded", excluded):
            if dates:
                parts.append(f"{len(dates)} {adjective} date{'s' * (len(dates) > 1)}")
        return ", with ".join(filter(None, [parts[0], " and ".join(parts[1:])]))


def get_rule_set(repeat: object) -> RuleSet:
    """Return the iCalendar lines of `repeat`, which are empty unless it is an `RRule`."""
    return parse_rule_set(repeat.rule) if isinstance(repeat, RRule) else _EMPTY_RULE_SET


def _parse_day_range(term: str) -> list[int]:
    """Parse a weekday, or a range such as mon-fri, into weekday indexes."""
    first_name, dash, last_name = term.partition("-")
    first, last = parse_weekday(first_name), parse_weekday(last_name if dash else first_name)
    if first is None or last is None:
        raise ValueError(f"{abbreviate(term)} is not a day of the week; use mon, tue and so on")
    return [(first + offset) % 7 for offset in range((last - first) % 7 + 1)]


def _normalize_kind(value: object) -> object:
    if isinstance(value, str):
        value = {"kind": value}
    if isinstance(value, dict) and isinstance(kind := value.get("kind"), str):
        return {**value, "kind": kind.strip().lower()}
    return value


Repeat = Annotated[
    Daily | Weekdays | Weekly | Interval | Cron | RRule,
    Field(discriminator="kind"),
    BeforeValidator(_normalize_kind),
]
