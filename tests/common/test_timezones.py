import copy
from contextlib import suppress
from datetime import datetime, timedelta

import pytest
from hypothesis import given
from tests.support.recurrence import build_text_strategy

from bellwire.common.timezones import get_timezone
from bellwire.errors import Invalid


def test_get_timezone_ignores_case_and_rejects_non_iana_names():
    assert copy.deepcopy(get_timezone(" america/new york ")).key == "America/New_York"
    for name in "Pacific Standard Time", "../zones", "Europe", "", "localtime":
        with pytest.raises(Invalid, match="not an IANA time zone"):
            get_timezone(name)
    with pytest.raises(Invalid, match="such as Asia/Tokyo"):
        get_timezone("tokyo")


@given(build_text_strategy("Europe|/|..|utc|berlin|gmt|+|:30|\0"))
def test_get_timezone_arbitrary_text_resolves_or_raises_invalid(name):
    with suppress(Invalid):
        assert get_timezone(get_timezone(name).key) is get_timezone(name)


@pytest.mark.parametrize(
    ("name", "key", "minutes"),
    [
        ("GMT+05:30", "+05:30", 330),
        ("+03:00", "+03:00", 180),
        ("-0330", "-03:30", -210),
        ("+03", "+03:00", 180),
        ("utc \N{MINUS SIGN}8:00", "-08:00", -480),
        ("GMT+00:00", "UTC", 0),
        ("Z", "UTC", 0),
        ("Etc/GMT+4", "Etc/GMT+4", -240),
    ],
)
def test_get_timezone_offset_returns_fixed_zone(name, key, minutes):
    zone = copy.deepcopy(get_timezone(name))
    assert (zone.key, zone.utcoffset(datetime(2030, 7, 2))) == (key, timedelta(minutes=minutes))


@pytest.mark.parametrize(("name", "reason"), [("GMT+4", "POSIX"), ("UTC-5", "POSIX"), ("+19:00", "range")])
def test_get_timezone_invalid_offset_raises_with_reason(name, reason):
    with pytest.raises(Invalid, match=reason):
        get_timezone(name)
