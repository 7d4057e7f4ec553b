"""The examples in docs/times.md."""

import json
import re
from pathlib import Path

import pytest
from tests.support.recurrence import build_plan

from bellwire.recurrence.planner import preview_occurrences

PAGE = (Path(__file__).parents[2] / "docs/times.md").read_text(encoding="utf-8")


def read_table_examples(heading):
    section = PAGE.split(f"## {heading}\n")[1].split("\n## ")[0]
    table_rows = [line.split(" | ") for line in section.splitlines() if line.startswith("| `")]
    assert table_rows
    return [(example, row[-1].strip(" |")) for row in table_rows for example in re.findall("`(.+?)`", row[0])]


def format_occurrences(plan, count=1):
    local_times = [at.astimezone(plan.series.zone) for at in preview_occurrences(plan, count)[0]]
    return ", ".join(f"{local:%a} {local.day} {local:%b %H:%M}" for local in local_times)


@pytest.mark.parametrize(
    ("at", "expected"), read_table_examples("A time: `at`") + read_table_examples("Instants")
)
def test_plan_documented_time_matches_table(at, expected):
    assert format_occurrences(build_plan(at)) == expected


@pytest.mark.parametrize(("after", "expected"), read_table_examples("A duration: `in`"))
def test_plan_documented_duration_matches_table(after, expected):
    assert format_occurrences(build_plan(after=after)) == expected


@pytest.mark.parametrize(("repeat", "expected"), read_table_examples("Repeats"))
def test_plan_documented_repeat_matches_table(repeat, expected):
    assert format_occurrences(build_plan("9am", json.loads(repeat)), 3) == expected


def test_preview_documented_request_matches_response():
    request, response = map(json.loads, re.findall("```json\n(.+?)```", PAGE, re.DOTALL))
    instants, notes = preview_occurrences(
        build_plan(request["at"], request["repeat"], request["time_zone"]), request["count"]
    )
    assert {"occurrences": [f"{at:%Y-%m-%dT%H:%M:%SZ}" for at in instants], "notes": notes} == response


@pytest.mark.parametrize(
    ("rule", "expected"), [row for row in read_table_examples("Calendar rules") if "RRULE:" in row[0]]
)
def test_plan_documented_calendar_rule_matches_table(rule, expected):
    assert format_occurrences(build_plan(None, rule.replace("\\n", "\n")), 3) == expected
