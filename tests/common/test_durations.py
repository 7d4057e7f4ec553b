from datetime import timedelta

import pytest

from bellwire.common.durations import parse_duration
from bellwire.errors import Invalid


def test_parse_duration_equivalent_formats_return_same_value():
    values = [5400, 5400.0, "5400", "90m", "1h30m", " 1H  30M ", "1.5 hours", "PT1H30M", "pt1,5h"]
    values += ["in 90 minutes", "1 hour and 30 mins", "P0DT90M", "90 min."]
    assert {parse_duration(value, "in") for value in values} == {timedelta(minutes=90)}


@pytest.mark.parametrize(
    "value",
    [0, -1, "-5m", "", "P", "PT", "P1M", "2 months", "1,5h", "1:30", "1h30", True, 10**400, float("nan")],
)
def test_parse_duration_invalid_value_raises(value):
    with pytest.raises(Invalid, match=r"^in: "):
        parse_duration(value, "in")
