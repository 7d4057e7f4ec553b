"""Creating, listing and updating entries, on the emulated stack."""

from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from itertools import product
from zoneinfo import ZoneInfo

import pytest

from bellwire.common.timestamps import format_timestamp

BERLIN = {"time_zone": "Europe/Berlin"}
DAILY = {"repeat": {"kind": "daily"}}


@pytest.fixture
def client(bellwire):
    return bellwire.api("ana")


@pytest.fixture
def job_config(bellwire, tmp_path):
    url = f"{bellwire.stack.emulator_url}/unused"
    config = tmp_path / "bellwire.toml"
    config.write_text(f"""
        [jobs.refresh]
        url = "{url}"
        args.directory = {{ type = "path", roots = ["/srv/{{workspace}}"] }}
        [prompts]
        url = "{url}"
    """)
    bellwire.migrate(config)


def parse_response(response, status=200):
    assert response.status_code == status, response.text
    return response.json()


def create_entry(api, body):
    return parse_response(api.post("/v1/schedule", json=body), 201)


def patch_entry(api, entry, changes, status=200):
    return parse_response(api.patch(f"/v1/schedule/{entry['id']}", json=changes), status)


def get_due_at(entry):
    return datetime.fromisoformat(entry["due_at"])


def format_local_time(entry):
    return get_due_at(entry).astimezone(ZoneInfo(entry["time_zone"])).strftime("%H:%M")


def test_create_then_get_returns_same_entry(client):
    created = create_entry(
        client,
        {"message": " Call Dan\r\nabout Friday ", "at": "2040-03-08 9:00", "time_zone": "europe/berlin"},
    )
    expected = {
        "kind": "reminder",
        "title": "Call Dan",
        "message": "Call Dan\nabout Friday",
        "due_at": "2040-03-08T08:00:00Z",
        "time_zone": "Europe/Berlin",
        "status": "scheduled",
        "source": "api",
        "notes": [],
    } | dict.fromkeys(["repeat", "job", "workspace", "last_fired_at", "snoozed_until"])
    assert {name: created[name] for name in expected} == expected
    assert "8 Mar" in created["summary"] and "09:00" in created["summary"]
    assert parse_response(client.get(f"/v1/schedule/{created['id']}")) == created


@pytest.mark.parametrize(
    ("at", "instant", "has_notes"),
    [
        ("2040-07-01T09:00:00-04:00", "2040-07-01T13:00:00Z", False),
        ("2040-03-25T02:30", "2040-03-25T01:30:00Z", True),
        ("2040-10-28T02:30", "2040-10-28T00:30:00Z", None),
    ],
    ids=["an offset", "a skipped time", "a repeated time"],
)
def test_create_resolves_offset_skipped_and_ambiguous_times(client, at, instant, has_notes):
    created = create_entry(client, {"at": at} | BERLIN)
    assert created["due_at"] == instant
    assert has_notes in (None, bool(created["notes"]))


def test_time_of_day_resolves_in_request_timezone_or_user_timezone(bellwire, client):
    assert parse_response(client.post("/v1/schedule", json={"at": "9am"}), 422)["field"] == "time_zone"
    parse_response(client.patch("/v1/me", json={"time_zone": "asia/tokyo"}))
    before = bellwire.now()
    for body, zone in (({}, "Asia/Tokyo"), (BERLIN, "Europe/Berlin")):
        created = create_entry(client, {"at": "9am"} | body)
        assert (created["time_zone"], format_local_time(created)) == (zone, "09:00")
        assert before < get_due_at(created) <= before + timedelta(hours=25)


@pytest.mark.parametrize("duration", [5400, "1h 30m", "PT1H30M"])
def test_timer_needs_no_timezone_and_is_titled_by_duration(bellwire, client, duration):
    before = bellwire.now()
    created = create_entry(client, {"kind": " Timer", "in": duration, "source": "Voice"})
    assert before <= get_due_at(created) - timedelta(minutes=90) <= bellwire.now() + timedelta(seconds=1)
    assert (created["title"], created["source"], created["time_zone"]) == (
        "Timer for 1 hour 30 minutes",
        "voice",
        None,
    )


def test_create_with_past_time_reports_current_local_time(bellwire, client):
    before = bellwire.now()
    problem = parse_response(
        client.post("/v1/schedule", json={"at": "2020-01-01 9:00", "time_zone": "Asia/Tokyo"}), 422
    )
    assert (problem["code"], problem["field"]) == ("past_time", "at")
    tokyo = ZoneInfo("Asia/Tokyo")
    assert any(f"{now.astimezone(tokyo):%H:%M}" in problem["detail"] for now in (before, bellwire.now()))


def test_create_with_invalid_field_names_it_and_saves_nothing(client):
    valid_body = {"in": "1h"} | BERLIN
    for body, field in [
        ({}, "at"),
        ({"at": "03/04/2040"} | BERLIN, "at"),
        ({"in": True}, "in"),
        ({"in": [1]}, "in"),
        ({"in": -5}, "in"),
        ({"kind": "timer", "in": 7 * 86400 + 1}, "in"),
        ({"kind": "timer", "at": "2040-01-01T00:00Z"}, "at"),
        (valid_body | {"kind": "timer"} | DAILY, "repeat"),
        (valid_body | {"kind": "alarm"}, "kind"),
        (valid_body | {"kind": "prompt", "message": "No [prompts] table"}, "kind"),
        (valid_body | {"kind": "job"}, "job"),
        (valid_body | {"kind": "job", "job": {"name": "rm"}}, "job.name"),
        (valid_body | {"job": {"name": "refresh"}}, "job"),
        (valid_body | {"time_zone": "Mars/Olympus"}, "time_zone"),
        (valid_body | {"colour": "red"}, "colour"),
        (valid_body | {"source": "fax"}, "source"),
        (valid_body | {"title": "x" * 201}, "title"),
        (valid_body | {"message": "x" * 2001}, "message"),
        (valid_body | {"repeat": {"kind": "interval", "minutes": 4}}, "repeat.minutes"),
        (valid_body | {"repeat": {"kind": "cron", "expression": "0 9 30 2 *"}}, "repeat.expression"),
    ]:
        problem = parse_response(client.post("/v1/schedule", json=body), 422)
        assert problem["field"] == field, (body, problem)
    assert parse_response(client.get("/v1/schedule")) == []


def test_create_accepts_values_at_limits(client):
    assert create_entry(client, {"kind": "timer", "in": "7d", "title": "x" * 200})["title"] == "x" * 200
    assert create_entry(client, {"in": "1h", "message": "y" * 2000})["title"] == "y" * 199 + "…"


def test_concurrent_creates_stop_at_entry_quota(bellwire, client):
    first = create_entry(client, {"in": "30d"})
    columns = "user_id, kind, title, source, series, due_at, tzdata"
    copies = f"select {columns} from bellwire.entries, generate_series(1, 9997)"
    bellwire.sql(f"insert into bellwire.entries ({columns}) {copies}")
    with ThreadPoolExecutor(6) as pool:
        responses = pool.map(lambda _: client.post("/v1/schedule", json={"in": "1h"}), range(6))
    assert sorted(item.status_code for item in responses) == [201, 201, 422, 422, 422, 422]
    create_entry(bellwire.api("ben"), {"in": "1h"})
    parse_response(client.post(f"/v1/schedule/{first['id']}/cancel"))
    create_entry(client, {"in": "1h"})


def test_create_with_same_idempotency_key_inserts_one_entry(client):
    body = {"in": "1h", "repeat": {"kind": "interval", "minutes": 30}}
    first, retry = (
        client.post("/v1/schedule", json=body, headers={"Idempotency-Key": "k"}) for _ in range(2)
    )
    assert (
        parse_response(client.get("/v1/schedule"))
        == [parse_response(first, 201)]
        == [parse_response(retry, 201)]
    )


def test_workspace_requires_service_key_and_confines_job_paths(bellwire, client, job_config):
    service_client = bellwire.api()
    service_client.headers["Bellwire-User"] = "ana"
    body = {"kind": "job", "in": "9d", "job": {"name": "refresh", "args": {"directory": "/srv/acme/docs"}}}
    assert (
        parse_response(client.post("/v1/schedule", json=body | {"workspace": "acme"}), 403)["field"]
        == "workspace"
    )
    created = create_entry(service_client, body | {"workspace": "acme"})
    assert (created["workspace"], created["title"], created["job"]) == ("acme", "refresh", body["job"])

    outside_root = {"name": "refresh", "args": {"directory": "/srv/other"}}
    assert patch_entry(service_client, created, {"job": outside_root}, 422)["field"] == "job.args.directory"
    assert patch_entry(service_client, created, {"workspace": "other"}, 422)["field"] == "workspace"
    assert patch_entry(client, created, {"title": "Docs"}, 403)["field"] == "workspace"
    assert patch_entry(service_client, created, {"title": "Docs"}) == created | {"title": "Docs"}


def test_prompt_requires_message_on_create_and_update(client, job_config):
    assert (
        parse_response(client.post("/v1/schedule", json={"kind": "prompt", "in": "9d"}), 422)["field"]
        == "message"
    )
    created = create_entry(client, {"kind": "prompt", "in": "9d", "message": "What did I do?"})
    assert patch_entry(client, created, {"message": " "}, 422)["field"] == "message"


def test_list_paginates_both_views_across_equal_times(client):
    created = [create_entry(client, {"at": f"2040-01-0{day}T09:00Z"})["id"] for day in (3, 1, 2, 2, 2)]
    ascending_ids = [*created[1:], created[0]]

    def list_all_ids(view):
        url, ids = f"/v1/schedule?view={view}&limit=2", []
        while url:
            page = client.get(url)
            ids += [entry["id"] for entry in parse_response(page)]
            url = page.links.get("next", {}).get("url")
        return ids

    assert (list_all_ids("upcoming"), list_all_ids("past")) == (ascending_ids, [])
    for entry_id in created:
        parse_response(client.post(f"/v1/schedule/{entry_id}/cancel"))
    assert (list_all_ids("upcoming"), list_all_ids("past")) == ([], ascending_ids[::-1])


@pytest.mark.parametrize(
    ("repeat", "expected"),
    [
        ({"kind": "daily"}, ["23T08:00", "24T08:00", "25T07:00"]),
        ({"kind": "weekdays"}, ["23T08:00", "26T07:00", "27T07:00"]),
        ({"kind": "weekly", "days": ["Wednesday", "sat"]}, ["24T08:00", "28T07:00", "31T07:00"]),
        ({"kind": "interval", "minutes": 1440}, ["23T08:00", "24T08:00", "25T08:00"]),
    ],
)
def test_preview_from_past_start_crosses_dst_transition(client, repeat, expected):
    body = {"at": "2018-03-23 9:00", "repeat": repeat, "count": 3} | BERLIN
    preview = parse_response(client.post("/v1/schedule/preview", json=body))
    assert preview == {"occurrences": [f"2018-03-{item}:00Z" for item in expected], "notes": []}


def test_preview_count_defaults_to_5_and_is_limited_to_1000(client):
    body = {"at": "9am"} | DAILY | BERLIN
    for overrides, count in (({}, 5), ({"count": 1000}, 1000)):
        assert (
            len(parse_response(client.post("/v1/schedule/preview", json=body | overrides))["occurrences"])
            == count
        )
    assert (
        parse_response(client.post("/v1/schedule/preview", json=body | {"count": 1001}), 422)["field"]
        == "count"
    )


def test_update_of_text_keeps_time_and_status(bellwire, client):
    created = create_entry(client, {"in": "1m", "title": "Tea", "message": "Green"} | BERLIN)
    bellwire.run(61)
    updated = patch_entry(client, created, {"title": "Coffee"})
    assert (updated["title"], updated["message"]) == ("Coffee", "Green")
    assert (updated["due_at"], updated["status"]) == (created["due_at"], "fired")
    assert patch_entry(client, created, {"title": None})["title"] == "Green"


def test_update_with_current_values_changes_nothing(client):
    created = create_entry(client, {"at": "2040-03-25 2:30"} | DAILY | BERLIN)
    assert patch_entry(client, created, {}) == patch_entry(client, created, DAILY | BERLIN) == created


def test_timezone_update_keeps_requested_local_time_or_instant(client):
    tokyo = {"time_zone": "Asia/Tokyo"}
    for repeat in ({}, DAILY):
        skipped = create_entry(client, {"at": "2040-03-25 2:30"} | BERLIN | repeat)
        moved = patch_entry(client, skipped, tokyo)
        assert (moved["due_at"], moved["notes"]) == ("2040-03-24T17:30:00Z", [])
    timer = create_entry(client, {"kind": "timer", "in": "1h"} | BERLIN)
    moved = patch_entry(client, timer, tokyo)
    assert (moved["due_at"], moved["time_zone"]) == (timer["due_at"], "Asia/Tokyo")


def test_timezone_update_to_past_time_is_rejected(bellwire, client):
    created = create_entry(client, {"at": f"{bellwire.now() + timedelta(hours=1):%F %R}", "time_zone": "UTC"})
    assert patch_entry(client, created, {"time_zone": "Asia/Tokyo"}, 422)["code"] == "past_time"


def test_repeat_update_with_past_start_keeps_time_of_day(bellwire, client):
    created = create_entry(client, {"at": "9am", "time_zone": "Asia/Tokyo"} | DAILY)
    bellwire.jump(2 * 86400)
    bellwire.settle()
    now = bellwire.now()
    day = f"{now + timedelta(days=4):%a}".lower()
    weekly = patch_entry(client, created, {"repeat": {"kind": "weekly", "days": [day]}})
    assert (format_local_time(weekly), f"{get_due_at(weekly):%a}".lower()) == ("09:00", day)
    assert now < get_due_at(weekly) < now + timedelta(days=5)
    daily = patch_entry(client, created, DAILY)
    assert format_local_time(daily) == "09:00" and now < get_due_at(daily) <= now + timedelta(days=1)


def test_repeat_update_from_cron_keeps_time_of_day(client):
    created = create_entry(client, {"repeat": {"kind": "cron", "expression": "15 7 * * *"}} | BERLIN)
    assert patch_entry(client, created, DAILY)["due_at"] == created["due_at"]


def test_null_repeat_keeps_only_next_occurrence(bellwire, client):
    created = create_entry(client, {"in": "1m", "repeat": {"kind": "interval", "minutes": 10}})
    bellwire.run(120)
    one_time = patch_entry(client, created, {"repeat": None})
    assert (one_time["repeat"], get_due_at(one_time)) == (None, get_due_at(created) + timedelta(minutes=10))
    bellwire.run(1800)
    assert len(parse_response(client.get(f"/v1/schedule/{created['id']}/firings"))) == 2


def test_time_update_keeps_repeat_and_timezone(client):
    created = create_entry(client, {"at": "9am"} | DAILY | BERLIN)
    moved = patch_entry(client, created, {"at": "21:30"})
    assert (format_local_time(moved), moved["repeat"]) == ("21:30", created["repeat"])
    assert patch_entry(client, created, {"at": "2020-01-01 9:00"}, 422)["code"] == "past_time"


def test_timer_update_rejects_repeat_and_excessive_duration(client):
    created = create_entry(client, {"kind": "timer", "in": "1h"} | BERLIN)
    assert [patch_entry(client, created, change, 422)["field"] for change in (DAILY, {"in": "8d"})] == [
        "repeat",
        "in",
    ]


def test_time_update_reschedules_fired_entry_but_not_cancelled_entry(bellwire, client):
    token, created = bellwire.register("ana"), create_entry(client, {"in": "1m"})
    bellwire.run(61)
    assert patch_entry(client, created, {"in": "1m"})["status"] == "scheduled"
    assert parse_response(client.get("/v1/schedule/alerts")) == []
    bellwire.run(61)
    assert len(bellwire.pushes(token)) == 2
    parse_response(client.post(f"/v1/schedule/{created['id']}/cancel"))
    assert patch_entry(client, created, {"in": "1m"}, 409)["code"] == "conflict"


def test_update_regenerates_default_title_and_keeps_custom_title(client):
    def get_title_after_update(body, change):
        return parse_response(client.patch(f"/v1/schedule/{create_entry(client, body)['id']}", json=change))[
            "title"
        ]

    assert get_title_after_update({"in": "1h", "message": "Water"}, {"message": "Feed"}) == "Feed"
    assert (
        get_title_after_update({"in": "1h", "title": "Cat", "message": "Water"}, {"message": "Feed"}) == "Cat"
    )
    assert get_title_after_update({"in": "1h", "kind": "timer"}, {"in": "5m"}) == "Timer for 5 minutes"


def test_follow_user_fires_skipped_occurrence_eastward_and_repeats_none_westward(bellwire, client):
    def set_user_timezone(zone):
        parse_response(client.patch("/v1/me", json={"time_zone": zone}))
        bellwire.settle()

    def list_firings(entry):
        firings = parse_response(client.get(f"/v1/schedule/{entry['id']}/firings"))
        return [(firing["occurrence_at"], firing["late"]) for firing in firings]

    set_user_timezone("UTC")
    body = {"at": f"{bellwire.now() + timedelta(hours=1):%F %R}"} | DAILY
    following_entry, fixed_entry = (
        create_entry(client, body | {"follow_user": True}),
        create_entry(client, body),
    )
    set_user_timezone("Asia/Tokyo")
    assert list_firings(following_entry) == [
        (format_timestamp(get_due_at(following_entry) - timedelta(hours=9)), True)
    ]
    assert parse_response(client.get(f"/v1/schedule/{fixed_entry['id']}"))["due_at"] == fixed_entry["due_at"]
    set_user_timezone("Pacific/Honolulu")
    bellwire.run(12 * 3600)
    assert len(list_firings(following_entry)) == 1
    assert get_due_at(parse_response(client.get(f"/v1/schedule/{following_entry['id']}"))) == get_due_at(
        following_entry
    ) + timedelta(hours=34)


def test_entry_of_other_user_is_not_found_on_every_route(bellwire, client):
    created, other_client = create_entry(client, {"in": "1m"}), bellwire.api("ben")
    bellwire.run(61)
    before = parse_response(client.get("/v1/schedule/alerts"))
    for entry_id in (created["id"], "0", "abc", "9" * 30):
        for method, path, body in [
            ("GET", "", None),
            ("PATCH", "", {"title": "Mine"}),
            ("GET", "/firings", None),
            ("POST", "/snooze", {"minutes": 5}),
            ("POST", "/done", None),
            ("POST", "/cancel", None),
        ]:
            parse_response(other_client.request(method, f"/v1/schedule/{entry_id}{path}", json=body), 404)
    assert [
        parse_response(other_client.get(f"/v1/schedule{path}")) for path in ("", "?view=past", "/alerts")
    ] == [[], [], []]
    assert parse_response(client.get("/v1/schedule/alerts")) == before != []


REPEATS = [
    None,
    {"kind": "daily"},
    {"kind": "interval", "minutes": 90},
    {"kind": "cron", "expression": "*/20 * * * *"},
    {"kind": "rrule", "rule": "FREQ=DAILY;BYHOUR=6,18"},
]


@pytest.mark.parametrize("start", [{"at": "9am"}, {"in": "1h"}])
@pytest.mark.parametrize("zone", [{}, {"time_zone": "America/New_York"}])
def test_repeat_update_accepts_every_pair_of_kinds(bellwire, client, start, zone):
    now = bellwire.now()
    for old, new in product(REPEATS, repeat=2):
        updated = patch_entry(
            client, create_entry(client, start | BERLIN | {"repeat": old}), zone | {"repeat": new}
        )
        assert (updated["repeat"], updated["time_zone"]) == (new, (BERLIN | zone)["time_zone"])
        assert now < get_due_at(updated) < now + timedelta(hours=48), (old, new)


def test_cron_timezone_update_westward_does_not_pause_series(bellwire, client):
    created = create_entry(client, {"repeat": REPEATS[3]} | BERLIN)
    moved = patch_entry(client, created, {"time_zone": "America/New_York"})
    assert get_due_at(moved) <= bellwire.now() + timedelta(minutes=20)


def test_finished_entry_is_rescheduled_by_repeat_but_not_by_timezone(bellwire, client):
    created = create_entry(client, {"in": "1m"} | BERLIN)
    bellwire.run(61)
    moved = patch_entry(client, created, {"time_zone": "UTC", "repeat": None})
    assert (moved["status"], moved["due_at"], moved["time_zone"]) == ("fired", created["due_at"], "UTC")
    daily = patch_entry(client, created, DAILY)
    assert (daily["status"], get_due_at(daily)) == (
        "scheduled",
        get_due_at(created).replace(microsecond=0) + timedelta(days=1),
    )


def test_update_concurrent_with_firing_is_not_lost(bellwire, client):
    created = [create_entry(client, {"in": "10m"}) for _ in range(20)]
    with ThreadPoolExecutor(4) as pool:
        update_futures = [pool.submit(patch_entry, client, entry, {"in": "9d"}) for entry in created[:4]]
        jump = pool.submit(bellwire.jump, 601)
        update_futures += [pool.submit(patch_entry, client, entry, {"in": "9d"}) for entry in created[4:]]
    jump.result()
    bellwire.settle()
    upcoming = {entry["id"]: entry["due_at"] for entry in parse_response(client.get("/v1/schedule"))}
    assert upcoming == {future.result()["id"]: future.result()["due_at"] for future in update_futures}
    assert parse_response(client.get("/v1/schedule/alerts")) == []
