"""Comparison of `Series` with an independent brute-force oracle that tests every time step or day."""

import random
from calendar import isleap, monthrange
from collections import defaultdict
from datetime import UTC, date, datetime, time, timedelta
from importlib.resources import files
from itertools import groupby, pairwise

import pytest
from tests.support.recurrence import build_plan

from bellwire.common.timezones import get_timezone, to_instant
from bellwire.errors import Invalid
from bellwire.recurrence.series import Series

ZONES = sorted(set(files("tzdata").joinpath("zones").read_text().split()) - {"Factory"})
WEEKDAY_CODES = ["MO", "TU", "WE", "TH", "FR", "SA", "SU"]
MICROSECOND, STEP, DAY = timedelta(microseconds=1), timedelta(minutes=5), timedelta(days=1)


def assert_occurrences(series, expected, rng):
    """Assert that `expected` is a prefix of the occurrences, in both search directions."""
    series = Series.load(series.dump())
    assert series.get_first_occurrence().at == expected[0], series
    assert series.get_latest_occurrence(expected[0] - MICROSECOND) is None, series
    pairs = list(pairwise(expected))
    for earlier, later in rng.sample(pairs, min(len(pairs), 40)):
        for instant in earlier, earlier + (later - earlier) * rng.uniform(0, 0.99), later - MICROSECOND:
            before, after = series.get_latest_occurrence(instant), series.get_next_occurrence(instant)
            assert (before.at, after.at) == (earlier, later), (series, instant)
        assert series.get_latest_occurrence(later) == after, series
        assert after.local is None or to_instant(after.local, series.zone) == later


def find_transition_days(zone, year):
    days = [datetime(year, 1, 1, tzinfo=UTC) + n * DAY for n in range(366)]
    return [a for a, b in pairwise(days) if a.astimezone(zone).utcoffset() != b.astimezone(zone).utcoffset()]


def sample_local_times(zone, since):
    """Map each local time to its instants, and each time in a DST gap to its shifted instant."""
    instants_by_local, skipped, previous = defaultdict(list), {}, None
    for n in range(5 * 288):
        instant = since + n * STEP
        local_time = instant.astimezone(zone).replace(tzinfo=None, fold=0)
        for missed in range((local_time - previous) // STEP - 1 if previous else 0):
            skipped[previous + (missed + 1) * STEP] = instant + missed * STEP
        instants_by_local[local_time].append(instant)
        previous = local_time
    return instants_by_local, skipped


def assert_transition_matches_oracle(name, day, rng):
    instants_by_local, skipped = sample_local_times(get_timezone(name), day - 2 * DAY)
    resolved = {local_time: instants[0] for local_time, instants in instants_by_local.items()} | skipped
    transition_times = [
        *skipped,
        *(local_time for local_time in instants_by_local if len(instants_by_local[local_time]) > 1),
    ] or list(instants_by_local)
    target = rng.choice(transition_times)
    start = datetime.combine(min(instants_by_local).date() + DAY, target.time())
    hours = sorted({(target.hour + n) % 24 for n in (0, rng.choice([-1, 1]))})
    minutes = sorted({target.minute, rng.randrange(0, 60, 5)})
    hour_list, minute_list = ",".join(map(str, hours)), ",".join(map(str, minutes))
    interval_minutes = rng.choice([25, 45, 60, 90])

    def is_listed(local_time):
        return local_time.hour in hours and local_time.minute in minutes

    def select_first_instants(matches):
        return {at for local_time, at in resolved.items() if local_time >= start and matches(local_time)}

    def select_all_instants(matches):
        return {
            at
            for local_time in instants_by_local
            if matches(local_time)
            for at in instants_by_local[local_time]
        }

    for repeat, instants in [
        ("daily", select_first_instants(lambda local_time: local_time.time() == start.time())),
        (f"{minute_list} {hour_list} * * *", select_first_instants(is_listed)),
        (f"FREQ=DAILY;BYHOUR={hour_list};BYMINUTE={minute_list}", select_first_instants(is_listed)),
        (
            f"FREQ=MINUTELY;INTERVAL={interval_minutes}",
            select_first_instants(
                lambda local_time: not (local_time - start) % timedelta(minutes=interval_minutes)
            ),
        ),
        (
            f"*/20 {hour_list} * * *",
            select_all_instants(lambda local_time: local_time.hour in hours and local_time.minute % 20 == 0),
        ),
        (
            f"{target.minute} * * * *",
            select_all_instants(lambda local_time: local_time.minute == target.minute),
        ),
    ]:
        expected = sorted(at for at in instants if at >= resolved[start])
        assert_occurrences(build_plan(start.isoformat(), repeat, name, allow_past=True).series, expected, rng)


def test_series_every_timezone_matches_oracle():
    rng = random.Random(1)
    for name in ZONES:
        year = rng.randrange(2027, 2045)
        for day in find_transition_days(get_timezone(name), year) or [datetime(year, 6, 1, tzinfo=UTC)]:
            assert_transition_matches_oracle(name, day, rng)


@pytest.mark.parametrize(
    ("name", "year"),
    [
        ("Pacific/Apia", 2011),
        ("Pacific/Kwajalein", 1993),
        ("Asia/Pyongyang", 2018),
        ("Antarctica/Casey", 2020),
    ],
)
def test_series_unusual_transitions_match_oracle(name, year):
    for seed in range(5):
        for day in find_transition_days(get_timezone(name), year):
            assert_transition_matches_oracle(name, day, random.Random(seed))


def generate_rule(rng):
    def sample_values(values):
        return rng.sample(list(values), rng.randint(1, 3))

    frequency = rng.choice(["YEARLY", "MONTHLY", "WEEKLY", "DAILY", "HOURLY"])
    rule = {"FREQ": frequency, "INTERVAL": rng.choice([1, 1, 2, 3, 5, 7]), "WKST": rng.choice(WEEKDAY_CODES)}
    options = {
        "BYMONTH": sample_values(range(1, 13)),
        "BYHOUR": sample_values(range(24)),
        "BYMINUTE": sample_values(range(0, 60, 5)),
    }
    options["BYDAY"] = sample_values(WEEKDAY_CODES)
    if frequency != "WEEKLY":
        options["BYMONTHDAY"] = sample_values([1, 2, 13, 28, 29, 30, 31, -1, -2, -31])
    if frequency in ("YEARLY", "HOURLY"):
        options["BYYEARDAY"] = sample_values([1, 2, 59, 60, 365, 366, -1, -366])
    if frequency == "YEARLY" and rng.random() < 0.4:
        rule["BYWEEKNO"] = sample_values([1, 2, 20, 52, 53, -1, -53])
    elif frequency in ("YEARLY", "MONTHLY") and rng.random() < 0.5:
        options["BYDAY"] = [
            rng.choice(["", "1", "2", "5", "-1", "-5"]) + name for name in sample_values(WEEKDAY_CODES)
        ]
    rule |= {name: values for name, values in options.items() if rng.random() < 0.35}
    if len(rule) > 3 and rng.random() < 0.3:
        rule["BYSETPOS"] = sample_values([1, 2, 3, -1, -2])
    return rule


def is_matching_day(rule, day, start):
    def matches_part(name, position, size):
        return name not in rule or position in rule[name] or position - size - 1 in rule[name]

    in_month = day.day, monthrange(day.year, day.month)[1]
    in_year = day.timetuple().tm_yday, 365 + isleap(day.year)
    # A week belongs to the year of its fourth day.
    middle = day + (3 - (day.weekday() - WEEKDAY_CODES.index(rule["WKST"])) % 7) * DAY
    week = (middle.timetuple().tm_yday + 6) // 7
    weeks = week + (date(middle.year, 12, 31) - middle).days // 7
    position, size = in_year if rule["FREQ"] == "YEARLY" and "BYMONTH" not in rule else in_month
    names = {
        f"{n}{WEEKDAY_CODES[day.weekday()]}" for n in ("", (position + 6) // 7, -((size - position) // 7) - 1)
    }
    if not {"BYDAY", "BYMONTHDAY", "BYYEARDAY"} & set(rule):
        if rule["FREQ"] == "WEEKLY" or "BYWEEKNO" in rule:
            rule = rule | {"BYDAY": [WEEKDAY_CODES[start.weekday()]]}
        elif rule["FREQ"] in ("MONTHLY", "YEARLY"):
            rule = ({"BYMONTH": [start.month]} if rule["FREQ"] == "YEARLY" else {}) | rule
            rule["BYMONTHDAY"] = [start.day]
    return (
        matches_part("BYMONTH", day.month, 12)
        and matches_part("BYMONTHDAY", *in_month)
        and matches_part("BYYEARDAY", *in_year)
        and matches_part("BYWEEKNO", week, weeks)
        and bool(names & set(rule.get("BYDAY", names)))
    )


def expand_by_brute_force(rule, start, span):
    period = {
        "YEARLY": lambda at: at.year,
        "MONTHLY": lambda at: at.year * 12 + at.month,
        "WEEKLY": lambda at: (at.date() - date(2024, 1, 1 + WEEKDAY_CODES.index(rule["WKST"]))).days // 7,
        "DAILY": lambda at: at.toordinal(),
        "HOURLY": lambda at: at.toordinal() * 24 + at.hour,
    }[rule["FREQ"]]
    hours = sorted(rule.get("BYHOUR", range(24) if rule["FREQ"] == "HOURLY" else [start.hour]))
    times = [time(h, m) for h in hours for m in sorted(rule.get("BYMINUTE", [start.minute]))]
    margin = 366 if rule["FREQ"] == "YEARLY" else 31
    days = (start.date() + n * DAY for n in range(-margin, span + margin))
    local_times = (
        datetime.combine(day, at, UTC) for day in days if is_matching_day(rule, day, start) for at in times
    )
    for number, group in groupby(local_times, period):
        group = list(group)
        for n, local_time in enumerate(group if (number - period(start)) % rule["INTERVAL"] == 0 else []):
            is_selected = "BYSETPOS" not in rule or {n + 1, n - len(group)} & set(rule["BYSETPOS"])
            if is_selected and start <= local_time < start + span * DAY:
                yield local_time


def test_series_random_rules_match_oracle():
    rng, match_count = random.Random(2), 0
    for _ in range(250):
        rule = generate_rule(rng)
        text = ";".join(f"{k}={','.join(map(str, v)) if isinstance(v, list) else v}" for k, v in rule.items())
        start = datetime(rng.choice([2031, 2096]), 1, 1, tzinfo=UTC) + rng.randrange(400_000) * STEP
        span = {"YEARLY": 3000, "MONTHLY": 1200}.get(rule["FREQ"], 400)
        expected = list(expand_by_brute_force(rule, start, span))
        try:
            series = build_plan(start.isoformat(), text, "UTC").series
        except Invalid as error:
            assert not expected and "never" in error.message, text
            continue
        if not expected:
            assert series.get_first_occurrence().at >= start + span * DAY, series
            continue
        match_count += 1
        assert_occurrences(series, expected, rng)
        count = min(len(expected), 7)
        counted = build_plan(start.isoformat(), f"{text};COUNT={count}", "UTC").series
        assert [occurrence.at for occurrence in counted] == expected[:count], series
    assert match_count > 150
