"""The same instant formats are accepted by templates, REST, the schedule and the command line."""

import json
from contextlib import suppress
from datetime import UTC, datetime

import pytest
from hypothesis import given
from pydantic import TypeAdapter
from tests.support.recurrence import build_plan, build_text_strategy

from bellwire.common.timestamps import parse_timestamp
from bellwire.notifications.rendering import get_renderer
from bellwire.schedule.models import Timing
from bellwire_cli.delivery import _parse_time_option
from bellwire_functions.api.fields import Instant

INSTANT = TypeAdapter(Instant)
EXPECTED = datetime(2030, 7, 2, 7, 30, tzinfo=UTC)
FORMATS_BY_SOURCE = {
    "unix": [1909207800, 1909207800.0, "1909207800", 1909207800000, 1909207800 * 10**6, 1909207800 * 10**9],
    "ruby": [
        "2030-07-02 07:30:00 UTC",
        "2030-07-02 09:30:00 +0200",
        "Tue, 02 Jul 2030 09:30:00.000000000 CEST +02:00",
        "Tue, 02 Jul 2030 07:30:00.000000000 UTC +00:00",
        "2030-07-02 04:30:00.000000000 -03 -03:00",
    ],
    "java": [
        "2030-07-02T09:30+02:00[Europe/Berlin]",
        "2030-07-02T07:30Z[UTC]",
        "Tue Jul 02 09:30:00 CEST 2030",
        "Tue Jul 02 07:30:00 UTC 2030",
        "Tue Jul 02 13:00:00 GMT+05:30 2030",
        "1.9092078E9",
    ],
    "go": [
        "2030-07-02 07:30:00 +0000 UTC",
        "2030-07-02 09:30:00 +0200 CEST m=+0.000012345",
        "2030-07-02 04:30:00 -0300 -03",
    ],
    "javascript": [
        "Tue Jul 02 2030 09:30:00 GMT+0200 (Central European Summer Time)",
        "Tue Jul 02 2030 03:30:00 GMT-0400 (北美东部夏令时间)",
        "2030-07-02T07:30:00.000Z",
        "2030-07-02T09:30:00[Europe/Berlin][u-ca=iso8601]",
    ],
    "rfc 2822": [
        "Tue, 02 Jul 2030 07:30:00 GMT",
        "Tue, 2 Jul 2030 09:30:00 +0200 (CEST)",
        "Tue, 02 Jul 2030 07:30:00 -0000",
        "2 Jul 2030 03:30:00 EDT",
        "Tue, 02 Jul 2030 03:30 EDT",
        "Tue, 02 Jul 2030 01:30:00 CST",
    ],
    "postgres": ["2030-07-02 09:30:00+02", "Tue Jul 02 00:30:00 2030 PDT", "2030-07-02 09:30 Europe/Berlin"],
    ".net": ["2030-07-02T09:30:00.0000000+02:00", "2030-07-02 07:30:00Z", "/Date(1909207800000+0200)/"],
    "tools": ["Tue Jul 2 09:30:00 2030 +0200", "02/Jul/2030:09:30:00 +0200", "20300702T073000Z"],
    "typed": ["2 July 2030 7:30am UTC", "2030/07/02 2:30 AM UTC-5"],
}


@pytest.mark.parametrize("value", [value for values in FORMATS_BY_SOURCE.values() for value in values])
def test_instant_common_format_is_equal_at_every_entry_point(value):
    renderer = get_renderer('{"title": "{{ t | local }}"}')
    assert renderer.render_push(json.dumps({"t": value}), "Europe/Berlin")[0] == "Tue 2 Jul 09:30"
    assert INSTANT.validate_python(value) == EXPECTED
    assert build_plan(Timing(at=value).at).first.at == EXPECTED
    assert _parse_time_option("--send-at", str(value)) == EXPECTED


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1909101800000", "2030-07-01T02:03:20Z"),  # Also a valid ISO 8601 time in 1909.
        ("1909207800.459", "2030-07-02T07:30:00.459Z"),
        ("2030-07-02 09:30:00.123456789 +0200 CEST", "2030-07-02T07:30:00.123456Z"),
        ("2030-10-27T02:30+01:00[Europe/Berlin]", "2030-10-27T01:30Z"),
        ("2030-07-02T09:30:00 02:00", "2030-07-02T07:30Z"),
        ("Tue Jul  2 07:30:00 2030", "2030-07-02T07:30"),
        ("Jul 2, 2030, 7:30:00\u202fPM", "2030-07-02T19:30"),
        ("20300702", "2030-07-02T00:00"),
    ],
)
def test_parse_timestamp_edge_case_returns_exact_value(text, expected):
    assert parse_timestamp(text) == datetime.fromisoformat(expected)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("7/2/2030 9:30:00 AM +02:00", "day and month order"),
        ("Tue Jul 02 13:00:00 IST 2030", "'IST' is ambiguous"),
        ("Tue Jul 02 15:30:00 CST 2030", "'CST' is ambiguous"),
        ("2030-07-02 09:30:00 XYZ", "'XYZ' is unknown"),
        ("2030-07-02T09:30[Mars/Olympus]", "not an IANA time zone"),
        ("2030-07-02 9:00 EST", "not a date and time"),
        ("tomorrow 9:00 UTC", "not a date and time"),
        ("600", "not a date and time"),
        ("20300702073000", "not a date and time"),
        ("640448046000000000", "not a date and time"),
    ],
)
def test_parse_timestamp_ambiguous_value_raises_with_reason(text, reason):
    with pytest.raises(ValueError, match=reason):
        parse_timestamp(text)


@given(build_text_strategy("2030-07-02 |09:30:00|/Date(|)/|[|]|UTC| CEST|+02|e|.|Tue Jul 2 | 2030"))
def test_parse_timestamp_arbitrary_text_returns_datetime_or_raises_value_error(text):
    with suppress(ValueError):
        assert isinstance(parse_timestamp(text), datetime)
