import json
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest
from sqlalchemy import text

import bellwire

INBOX = "/v1/notifications"
TOMORROW = datetime.now(UTC) + timedelta(days=1)


def list_titles(client, **params):
    return [item["title"] for item in client.get(INBOX, params=params).json()]


def count_unread(client):
    return client.get(f"{INBOX}/unread").json()["count"]


def test_inbox_item_is_rendered_from_its_type(api, sql):
    sql(
        "insert into bellwire.types (name, in_inbox, queues, spec) "
        "values ('parcel', true, '{}', :spec) on conflict do nothing",
        spec='{"title": "Parcel {{ n }}", "body": "At the door", "link": "/parcels/{{ n }}", "icon": "box"}',
    )
    [(notification_id,)] = sql("select bellwire.notify('alice', 'parcel', :data)", data=f'{{"n": {10**30}}}')
    [(second,)] = sql(
        "update bellwire.notifications set created_at = date_trunc('second', created_at),"
        " due_at = date_trunc('second', created_at) returning due_at"
    )
    assert api("alice").get(INBOX).json() == [
        {
            "id": str(notification_id),
            "type": "parcel",
            "title": f"Parcel {10**30}",
            "body": "At the door",
            "link": f"/parcels/{10**30}",
            "icon": "box",
            "data": {"n": 10**30},
            "created_at": f"{second:%Y-%m-%dT%H:%M:%S}Z",
            "updated_at": f"{second:%Y-%m-%dT%H:%M:%S}Z",
            "read": False,
            "thread": None,
        }
    ]


def test_inbox_lists_only_own_visible_items(api, notify, sql):
    notify("alice", "old")
    sql("insert into bellwire.inbox_retention values (true, '30 days', '90 days')")  # As `tick` does.
    sql("update bellwire.notifications set due_at = due_at - interval '31 days'")
    sql("update bellwire.notifications set seen_at = due_at")
    notify("alice", "replaced", subject="chat")
    notify("alice", "first")
    notify("alice", "second", subject="chat")
    notify("alice", "scheduled", send_at=TOMORROW)
    notify("bob", "not hers")
    assert list_titles(api("alice")) == ["second", "first"]
    assert count_unread(api("alice")) == 2


@pytest.mark.parametrize(("limit", "sizes"), [(None, [50, 10]), (30, [30, 30]), (200, [60])])
def test_pagination_with_ties_and_inserts_returns_each_item_once(api, notify, sql, limit, sizes):
    created_ids = sql("select bellwire.notify('alice', 'message') from generate_series(1, 60)")
    url, pages = f"{INBOX}?limit={limit}" if limit else INBOX, []
    while url:
        response = api("alice").get(url)
        pages.append([int(item["id"]) for item in response.json()])
        url = response.links.get("next", {}).get("url")
        notify("alice", "meanwhile")
    assert [len(page) for page in pages] == sizes
    assert [(item_id,) for page in pages for item_id in page] == sorted(created_ids, reverse=True)


def test_since_is_exclusive_and_kept_in_next_link(api, notify):
    for title in "abc":
        notify("alice", title)
    since = api("alice").get(INBOX).json()[-1]["updated_at"]
    first = api("alice").get(
        INBOX, params={"since": since, "limit": 1}, headers={"X-Forwarded-Proto": "https"}
    )
    assert first.links["next"]["url"].startswith("https://")
    second = api("alice").get(first.links["next"]["url"])
    assert [item["title"] for item in first.json() + second.json()] == ["c", "b"]
    assert not second.links


@pytest.mark.parametrize(
    "time_format", ["{:%F}T{:%T}Z", "{:%F}t{:%T}z", "%20{:%F}%20{:%T}.000%2B00%20", "{:%F}T{:%T}+00:00"]
)
def test_since_accepts_common_timestamp_formats(api, notify, time_format):
    notify("alice")
    for instant, count in ((TOMORROW - timedelta(days=2), 1), (TOMORROW, 0)):
        response = api("alice").get(f"{INBOX}?since={time_format.format(instant, instant)}")
        assert (response.status_code, len(response.json())) == (200, count)


def test_mark_seen_covers_only_visible_items_up_to_at(api, notify, sql):
    alice = api("alice")
    for user in ("alice", "alice", "bob"):
        notify(user)
    alice.post(f"{INBOX}/seen", json={"at": alice.get(INBOX).json()[1]["updated_at"]})
    assert [item["read"] for item in alice.get(INBOX).json()] == [False, True]

    notify("alice", send_at=TOMORROW)
    assert alice.post(f"{INBOX}/seen", json={"at": "2999-01-01T00:00:00Z"}).status_code == 204
    assert count_unread(alice) == 0
    notify("alice")
    sql("update bellwire.notifications set due_at = created_at")
    assert (count_unread(alice), count_unread(api("bob"))) == (2, 1)
    assert sql("select count(read_at) from bellwire.notifications") == [(0,)]


def test_since_and_seen_truncated_instant_covers_its_millisecond(api, notify, sql):
    second = (TOMORROW - timedelta(days=2)).replace(microsecond=0)
    for title, microsecond in ("a", 123_456), ("b", 123_789), ("c", 124_000):
        due_at = second.replace(microsecond=microsecond)
        sql(
            "update bellwire.notifications set due_at = :at where id = :id",
            at=due_at,
            id=notify("alice", title),
        )
    alice, truncated = api("alice"), f"{second:%FT%T}.123Z"
    assert list_titles(alice, since=truncated) == ["c"]
    assert list_titles(alice, since=int(second.timestamp()) * 1000 + 123) == ["c"]
    assert list_titles(alice, since=f"{second:%FT%T}.123456Z") == ["c", "b"]
    alice.post(f"{INBOX}/seen", json={"at": truncated})
    assert [item["read"] for item in alice.get(INBOX).json()] == [False, True, True]


def test_mark_seen_with_ids_leaves_late_commit_unread(api, notify, shared_engine):
    alice = api("alice")
    with shared_engine.begin() as late:
        bellwire.notify(late, "alice", "message", {"title": "Late"})
        notify("alice", "Shown")
        shown_ids = [item["id"] for item in alice.get(INBOX).json()]
    assert alice.post(f"{INBOX}/seen", json={"ids": shown_ids}).status_code == 204

    assert count_unread(alice) == 1
    first_page = alice.get(INBOX, params={"limit": 1})
    items = first_page.json() + alice.get(first_page.links["next"]["url"]).json()
    assert [(item["title"], item["read"]) for item in items] == [("Shown", True), ("Late", False)]


def test_mark_seen_with_ids_marks_only_listed_own_items(api, notify):
    own_id, other_id = notify("alice"), notify("bob")
    for ids, expected_count in (([], 1), ([other_id, "0"], 1), ([int(own_id)], 0)):
        assert api("alice").post(f"{INBOX}/seen", json={"ids": ids}).status_code == 204
        assert (count_unread(api("alice")), count_unread(api("bob"))) == (expected_count, 1)


@pytest.mark.parametrize(
    "ids", [["x"], [None], [True], [1.5], ["9" * 19], "1", ["1"] * 1001], ids=lambda ids: str(ids)[:20]
)
def test_mark_seen_with_invalid_ids_returns_422(api, ids):
    problem = api("alice").post(f"{INBOX}/seen", json={"ids": ids}).json()
    assert (problem["status"], problem["field"].removesuffix("[0]")) == (422, "ids")


def test_mark_seen_skips_uncommitted_and_locked_rows(api, notify, shared_engine):
    notify("alice", subject="chat")
    with shared_engine.begin() as app:
        bellwire.notify(app, "alice", "message", {"title": "late"})
        app.execute(text("select bellwire.mark_read('alice', 'chat')"))
        notify("alice")
        assert api("alice").post(f"{INBOX}/seen").status_code == 204
    assert [item["title"] for item in api("alice").get(INBOX).json() if not item["read"]] == ["late"]


def test_mark_read_marks_one_item_idempotently(api, notify):
    first, _ = notify("alice"), notify("alice")
    assert [api("alice").post(f"{INBOX}/{first}/read").status_code for _ in range(2)] == [204, 204]
    assert [item["read"] for item in api("alice").get(INBOX).json()] == [False, True]


def test_mark_read_on_replaced_item_leaves_successor_unread(api, notify):
    older, _ = notify("alice", subject="chat"), notify("alice", subject="chat")
    assert api("alice").post(f"{INBOX}/{older}/read").status_code == 204
    assert count_unread(api("alice")) == 1


def test_mark_read_with_foreign_or_invalid_id_returns_404(api, notify, sql):
    for invalid_id in (
        notify("bob"),
        notify("alice", send_at=TOMORROW),
        "0",
        "-1",
        "abc",
        "9" * 19,
        "%00",
        "²",
    ):
        response = api("alice").post(f"{INBOX}/{invalid_id}/read")
        assert (response.status_code, response.json()["code"]) == (404, "not_found")
    assert sql("select count(read_at) from bellwire.notifications") == [(0,)]


@pytest.mark.parametrize("number", ["1e400", "1e5000", "1" * 400 + ".5"], ids=["long", "longer", "no float"])
def test_inbox_with_extreme_number_returns_200(api, sql, number):
    sql("select bellwire.notify('alice', 'message', :data)", data=f'{{"n": {number}}}')
    assert api("alice").get(INBOX).status_code == 200


@pytest.mark.parametrize("number", ["19.90", "0.00001", "1e400", "1e5000", "1" * 400 + ".5"], ids=len)
def test_inbox_item_data_preserves_stored_numbers(api, sql, number):
    data = f'{{"title": "keep", "n": {number}, "o": [{{"é\\n": {number}}}, null, true]}}'
    sql("select bellwire.notify('alice', 'message', :data)", data=data)
    [(stored,)] = sql("select cast(data as text) from bellwire.notifications")
    [item] = api("alice").get(INBOX).json(parse_int=Decimal, parse_float=str)
    assert (item["title"], item["data"]) == ("keep", json.loads(stored, parse_int=Decimal, parse_float=str))
