import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from hashlib import sha256

import pytest

from bellwire.app.idempotency import IdempotentRequest, run_idempotently
from bellwire_emulators.testing import until

HELLO = {"user_ids": ["alice"], "type": "message", "data": {"title": "Hello"}}
KEY = {"Idempotency-Key": "order-7"}
COUNT = "select count(*) from bellwire.notifications"


def post_send(api, headers=None, **changes):
    return api().post("/v1/send", json=HELLO | changes, headers=headers)


def test_send_notifies_each_user_once_and_returns_ids_in_order(api, sql):
    users = ["zoë", 42, 'NULL,"{\\', "NULL", "null", "zoë"]
    response = post_send(api, user_ids=users)
    ids_by_user = dict(sql("select user_id, notification_id::text from bellwire.outbox"))
    assert (response.status_code, response.json()) == (
        202,
        {"ids": [ids_by_user[str(user)] for user in users]},
    )
    assert sql(COUNT) == [(5,)]


def test_send_schedules_wakeup_after_commit(api, sql):
    committed = []
    api().app.state.application.transport.on_wakeup = lambda _: committed.extend(sql(COUNT))
    post_send(api)
    assert committed == [(1,)]


def test_send_stores_every_option(api, sql):
    times = {"send_at": "2900-01-01T09:00:00+02:00", "expires_at": "2900-01-02T00:00:00Z"}
    first = post_send(api, dedupe_key="k" * 10_000, subject="chat", **times)
    assert post_send(api, dedupe_key="k" * 10_000).json() == first.json()
    assert sql("select subject, due_at, expires_at, data from bellwire.notifications") == [
        ("chat", datetime(2900, 1, 1, 7, tzinfo=UTC), datetime(2900, 1, 2, tzinfo=UTC), HELLO["data"])
    ]


def test_send_accepts_max_recipients(api, sql):
    assert len(set(post_send(api, user_ids=list(range(10_000))).json()["ids"])) == 10_000


def test_concurrent_sends_with_same_dedupe_key_do_not_deadlock(api, sql):
    users = list(range(1500))
    with ThreadPoolExecutor() as pool:
        ascending, descending = pool.map(
            lambda ids: post_send(api, user_ids=ids, dedupe_key="k").json(), [users, users[::-1]]
        )
    assert ascending["ids"] == descending["ids"][::-1]


def test_send_with_unknown_type_lists_known_types(api):
    problem = post_send(api, type="mesage").json()
    assert (problem["status"], problem["field"]) == (422, "type")
    assert "message" in problem["detail"]


def test_retry_with_reordered_json_returns_original_response(api, sql):
    first = post_send(api, KEY)
    retry = api().post("/v1/send", json=dict(reversed(HELLO.items())), headers=KEY)
    assert (retry.status_code, retry.json(), sql(COUNT)) == (202, first.json(), [(1,)])


def test_idempotency_key_reused_with_other_body_returns_422(api, sql):
    post_send(api, KEY)
    problem = post_send(api, KEY, user_ids=["bob"]).json()
    assert (problem["status"], problem["field"], sql(COUNT)) == (422, "Idempotency-Key", [(1,)])


def test_failed_write_does_not_consume_idempotency_key(api):
    assert [post_send(api, KEY, type=name).status_code for name in ("unknown", "message")] == [422, 202]


def test_idempotency_key_is_scoped_to_caller(api, sql):
    callers = [(api("alice"), {}), (api("bob"), {}), (api(), {"Bellwire-User": "alice"})]
    for n, (client, user_header) in enumerate(callers):
        client.post("/v1/push/devices", json={"token": f"t{n}", "platform": "ios"}, headers=KEY | user_header)
    assert sql("select count(*) from bellwire.devices") == [(3,)]
    assert post_send(api, KEY).status_code == 202


def test_concurrent_retry_waits_and_returns_original_response(api, sql, shared_engine):
    waiting = "select 1 from pg_stat_activity where datname = current_database() and wait_event_type = 'Lock'"
    with ThreadPoolExecutor() as pool, shared_engine.begin() as db:
        run_idempotently(
            db, IdempotentRequest(None, True, "order-7", ["POST", "/v1/send", None, HELLO]), lambda: ["first"]
        )
        concurrent_request = pool.submit(post_send, api, KEY)
        until(lambda: sql(waiting))
    assert (concurrent_request.result().json(), sql(COUNT)) == ({"ids": ["first"]}, [(0,)])


def post_number(api, literal):
    body = f'{{"user_ids": ["alice"], "type": "message", "data": {{"title": {literal}}}}}'
    return api().post("/v1/send", content=body, headers=KEY)


@pytest.mark.parametrize("literal", ["19.90", "20.00", "1.000000000000000001", "[0.10]"])
def test_send_preserves_digits(api, sql, literal):
    post_number(api, literal)
    assert sql("select data ->> 'title' from bellwire.inbox") == [(literal,)]


@pytest.mark.parametrize("literal", ["1e-20000", "1e-99999999999999999999999"])
def test_send_number_beyond_postgres_precision_is_rejected(api, literal):
    assert post_number(api, literal).status_code == 422


def test_idempotency_key_distinguishes_digits(api, sql):
    literals = ["1.0", "1.0", "1.00", "1.000000000000000001"]
    assert [post_number(api, literal).status_code for literal in literals] == [202, 202, 422, 422]
    assert sql(COUNT) == [(1,)]


def test_idempotency_key_stored_without_literals_still_matches(api, sql):
    first = post_number(api, "19.90")
    payload = json.dumps(["POST", "/v1/send", None, HELLO | {"data": {"title": 19.9}}], sort_keys=True)
    sql("update bellwire.idempotency_keys set request_hash = :hash", hash=sha256(payload.encode()).digest())
    assert post_number(api, "19.90").json() == first.json()


def test_send_accepts_data_keys_that_fcm_reserves(api, sql):
    data = {"from": "ben", "google.x": 1, "message_type": "a", "to": "ana"}
    assert post_send(api, data=data).status_code == 202
    assert sql("select data from bellwire.inbox") == [(data,)]
