"""The FCM payload for valid, oversized and invalid notification data."""

import json

import pytest
from sqlalchemy import text

from bellwire.errors import BellwireError

NOTIFY_SQL = "select bellwire.notify('ana', :type, cast(:data as jsonb))"


def notify_and_settle(bellwire, type="message", **data):
    bellwire.sql(NOTIFY_SQL, type=type, data=json.dumps(data))
    bellwire.settle()


def add_type(bellwire, directory, data_keys):
    config = directory / "bellwire.toml"
    config.write_text(f'[types.shipped]\ntitle = "Shipped"\npush = {{ data = {json.dumps(data_keys)} }}\n')
    bellwire.migrate(config)


def post_send(bellwire, data):
    body = json.dumps({"user_ids": ["ana"], "type": "message", "data": data})
    return bellwire.api().post("/v1/send", content=body, headers={"Content-Type": "application/json"})


def test_rolled_back_transaction_sends_nothing(bellwire):
    bellwire.register("ana")
    with bellwire.engine.connect() as db:
        db.execute(text(NOTIFY_SQL), {"type": "message", "data": '{"title": "Rolled back"}'})
        notify_and_settle(bellwire, title="Meanwhile")
        db.rollback()
    bellwire.run(120)
    assert [push.title for push in bellwire.pushes()] == ["Meanwhile"]
    assert [item["title"] for item in bellwire.api("ana").get("/v1/notifications").json()] == ["Meanwhile"]


@pytest.mark.parametrize("character", ["x", "é", "🔔", '"'])
def test_long_body_is_truncated_at_character_boundary_on_every_platform(bellwire, character):
    for platform in ("android", "ios", "web"):
        bellwire.register("ana", platform=platform)
    body = character * (12_000 // len(json.dumps(character, ensure_ascii=False).encode()[1:-1]))
    link = "https://app.example/" + "a" * 500
    notify_and_settle(bellwire, title="Title", body=body, link=link)
    pushes = bellwire.pushes()
    assert len(pushes) == 3
    for push in pushes:
        assert (push.title, push.data["link"]) == ("Title", link)
        assert set(push.body.removesuffix("…")) == {character}
        assert 100 < len(push.body) < len(body)


def test_oversized_link_is_not_retried_and_does_not_block_queue(bellwire):
    bellwire.register("ana")
    notify_and_settle(bellwire, title="Too long", link="/" + "a" * 6000)
    notify_and_settle(bellwire, title="Next")
    assert bellwire.pushes()[-1].title == "Next"
    assert bellwire.sql("select 1 from bellwire.outbox where status = 'pending' or attempts > 1") == []


def test_oversized_data_is_rejected_without_aborting_transaction(bellwire):
    bellwire.register("ana")
    response = post_send(bellwire, {"body": "x" * 17_000})
    assert response.status_code == 422
    assert "data" in response.text
    notify_and_settle(bellwire, body="x" * 17_000)
    [row] = bellwire.sql("select status, attempts, error from bellwire.outbox")
    assert (row.status, row.attempts) == ("failed", 0)
    assert "data" in row.error
    assert bellwire.emulator.get("/fcm/requests").json() == []


def test_body_over_postgres_notify_payload_limit_is_delivered(bellwire):
    bellwire.register("ana")
    bellwire.sql(NOTIFY_SQL, type="message", data=json.dumps({"title": "Long", "body": "x" * 9000}))
    assert [push.title for push in bellwire.wait_for_pushes(1)] == ["Long"]


def test_lone_surrogate_error_names_field(bellwire):
    response = post_send(bellwire, {"title": "Cut short \ud83d"})
    assert response.status_code == 422
    assert "data" in response.text


def test_data_values_are_sent_as_strings_and_nulls_omitted(bellwire, tmp_path):
    values = {"count": 3, "paid": True, "box": {"kg": 1.5}, "tags": ["a"]}
    add_type(bellwire, tmp_path, [*values, "note", "error"])
    bellwire.register("ana")
    notify_and_settle(bellwire, "shipped", **values, note="as it is", error=None, unlisted="private")
    [push] = bellwire.pushes()
    assert {key: json.loads(push.data[key]) for key in values} == values
    assert push.data["note"] == "as it is"
    assert push.data.keys() <= {*values, "note", "id", "type", "link"}


@pytest.mark.parametrize("key", ["from", "message_type", "collapse_key", "gcm", "google.c.a"])
def test_migrate_rejects_data_key_reserved_by_fcm(bellwire, tmp_path, key):
    with pytest.raises(BellwireError, match=f"['\"`]{key}['\"`]"):
        add_type(bellwire, tmp_path, [key])


def test_reserved_key_in_notification_data_is_omitted_from_push(bellwire):
    bellwire.register("ana")
    notify_and_settle(bellwire, **{"title": "Hello", "from": "ben"})
    [push] = bellwire.pushes()
    assert "from" not in push.data


def test_ios_badge_equals_unread_count(bellwire):
    bellwire.register("ana", platform="ios")
    bellwire.sql("select bellwire.notify('ben', 'message')")
    notify_and_settle(bellwire, title="First")
    notify_and_settle(bellwire, title="Second")
    bellwire.api("ana").post("/v1/notifications/seen").raise_for_status()
    bellwire.settle()
    notify_and_settle(bellwire, title="Third")
    assert [push.message["apns"]["payload"]["aps"]["badge"] for push in bellwire.pushes()] == [1, 2, 0, 1]
