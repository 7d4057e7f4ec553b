"""The types of docs/digests.md, through the whole stack on the movable clock."""

import json
from datetime import timedelta

import pytest

DOCS_PAGE = "docs/digests.md"
WINDOW_SECONDS = 300
CAPPED_DIGEST_CONFIG = """
[types.like]
title = "A like"
digest.window = "5m"
digest.title = "{{ count }} likes"
digest.body = "{{ items | map(attribute='author') | join(' ') }}"
limit = { count = 1, per = "1h" }
"""


class AppClient:
    def __init__(self, bellwire):
        self.bellwire = bellwire
        self.service = bellwire.api()

    def notify(self, type, data, user="ana", extra_arguments=""):
        statement = (
            f"select bellwire.notify(cast(:user as text), :type, cast(:data as jsonb) {extra_arguments})"
        )
        [(id,)] = self.bellwire.sql(statement, user=user, type=type, data=json.dumps(data))
        self.bellwire.settle()
        return str(id)

    def notify_comments(self, *authors, type="comment", **options):
        data = {"text": "Nice", "comment_id": 1}
        return [self.notify(type, data | {"author": author}, **options) for author in authors]

    def notify_price_drops(self, *products, **options):
        return [self.notify("price_drop", {"product": product}, **options) for product in products]

    def get_push_titles(self, token="ana"):
        return [push.title for push in self.bellwire.pushes(token)]

    def get_pushed_products(self, token="ana"):
        return [title.split()[0] for title in self.get_push_titles(token)]

    def get_inbox_titles(self):
        return [item["title"] for item in self.bellwire.api("ana").get("/v1/notifications").json()]

    def get_explanations(self, **query):
        response = self.service.get("/v1/ops/explain", params=query).raise_for_status().json()
        return [channel["text"] for trace in response["notifications"] for channel in trace["channels"]]

    def replay_dead_letters(self):
        return self.service.post("/v1/ops/replay", json={}).raise_for_status().json()["replayed"]

    def start_quiet_hours(self):
        now = self.bellwire.now()
        self.bellwire.sql(
            "insert into bellwire.users (user_id, time_zone, quiet_start, quiet_end) "
            "values ('ana', 'UTC', cast(:start as time), cast(:end as time))",
            start=f"{now - timedelta(hours=1):%H:%M}",
            end=f"{now + timedelta(hours=1):%H:%M}",
        )


@pytest.fixture
def app(bellwire, examples, tmp_path):
    config = tmp_path / "bellwire.toml"
    config.write_text("".join(examples(DOCS_PAGE)["toml"]) + CAPPED_DIGEST_CONFIG, encoding="utf-8")
    bellwire.migrate(config)
    bellwire.register("ana", "ana")
    return AppClient(bellwire)


def test_digest_window_sends_one_push_and_inbox_keeps_every_item(app, bellwire, examples):
    bellwire.sql(examples(DOCS_PAGE, "Digests")["sql"][0])
    bellwire.run(WINDOW_SECONDS - 60)
    assert app.get_push_titles() == []
    bellwire.run(61)
    [push] = bellwire.pushes()
    assert (push.title, push.body, push.data["link"]) == ("3 new comments", "Latest from Di", "/comments")
    assert app.get_inbox_titles() == ["Di commented", "Cy commented", "Bo commented"]


def test_digest_window_is_per_user_and_not_extended_by_later_items(app, bellwire):
    bellwire.register("eve", "eve")
    app.notify_comments("Bo")
    bellwire.run(200)
    app.notify_comments("Cy")
    app.notify_comments("Bo", "Cy", "Di", user="eve")
    bellwire.run(101)
    assert (app.get_push_titles(), app.get_push_titles("eve")) == (["2 new comments"], [])
    bellwire.run(200)
    assert (app.get_push_titles(), app.get_push_titles("eve")) == (["2 new comments"], ["3 new comments"])


def test_digest_with_one_item_sends_original_notification(app, bellwire):
    [id] = app.notify_comments("Bo")
    bellwire.run(WINDOW_SECONDS)
    [push] = bellwire.pushes()
    assert (push.title, push.body) == ("Bo commented", "Nice")
    assert (push.data["id"], push.data["link"]) == (id, "/comments/1")


def test_digest_excludes_read_cancelled_replaced_and_expired_items(app, bellwire):
    app.notify_comments("Bo")
    app.notify_comments("Replaced", "Cy", extra_arguments=", subject => 'edited'")
    app.notify_comments("Read", extra_arguments=", subject => 'read'")
    app.notify_comments("Cancelled", extra_arguments=", subject => 'deleted'")
    app.notify_comments("Expired", extra_arguments=", expires_at => bellwire.now() + interval '1 minute'")
    bellwire.sql("select bellwire.mark_read('ana', 'read'), bellwire.cancel('ana', 'deleted')")
    bellwire.run(WINDOW_SECONDS)
    assert [(push.title, push.body) for push in bellwire.pushes()] == [("2 new comments", "Latest from Cy")]


def test_empty_digest_sends_nothing_and_explain_reports_reason(app, bellwire):
    [id] = app.notify_comments("Bo", extra_arguments=", subject => 'post'")
    assert any("added to a digest" in text for text in app.get_explanations(notification_id=id))
    bellwire.sql("select bellwire.cancel('ana', 'post')")
    bellwire.run(WINDOW_SECONDS)
    assert app.get_push_titles() == []
    assert any("every item in this digest was" in text for text in app.get_explanations(user_id="ana"))


def test_digest_item_added_during_retry_joins_next_digest(app, bellwire):
    app.notify_comments("Bo", "Cy")
    bellwire.fail("UNAVAILABLE", retry_after=120)
    bellwire.run(WINDOW_SECONDS)
    app.notify_comments("Di", "Ed", "Flo")
    assert app.get_push_titles() == []
    bellwire.run(WINDOW_SECONDS)
    assert app.get_push_titles() == ["2 new comments", "3 new comments"]


def test_digest_during_quiet_hours_keeps_batching(app, bellwire):
    app.start_quiet_hours()
    for author in ("Bo", "Cy", "Di"):
        app.notify_comments(author)
        bellwire.run(2 * WINDOW_SECONDS)
    assert app.get_push_titles() == []
    assert any("quiet hours end" in text for text in app.get_explanations(user_id="ana"))
    bellwire.run(1800)
    assert app.get_push_titles() == ["3 new comments"]


def test_failed_digest_is_sent_on_replay(app, bellwire):
    app.notify_comments("Bo", "Cy")
    bellwire.fail("SENDER_ID_MISMATCH")
    bellwire.run(WINDOW_SECONDS)
    assert any(text.endswith("It can be replayed.") for text in app.get_explanations(user_id="ana"))
    assert (app.get_push_titles(), app.replay_dead_letters()) == ([], 1)
    bellwire.settle()
    assert app.get_push_titles() == ["2 new comments"]


def test_digest_replay_after_partial_delivery_loses_no_items(app, bellwire):
    bellwire.register("ana", "tablet")
    app.notify_comments("Bo", "Cy")
    bellwire.fail("THIRD_PARTY_AUTH_ERROR", token="tablet")
    bellwire.run(WINDOW_SECONDS)
    app.start_quiet_hours()
    assert app.replay_dead_letters() == 1
    bellwire.settle()
    app.notify_comments("Di")
    bellwire.run(3600)
    assert (
        sorted(app.get_push_titles())
        == sorted(app.get_push_titles("tablet"))
        == ["2 new comments", "Di commented"]
    )


def test_digest_lists_latest_ten_items_and_counts_once_toward_cap(app, bellwire):
    bellwire.sql(
        "select bellwire.notify('ana', 'like', jsonb_build_object('author', n)) from generate_series(1, 12) n"
    )
    bellwire.run(WINDOW_SECONDS)
    app.notify_comments("Bo", "Cy", type="like")
    bellwire.run(WINDOW_SECONDS)
    assert [(push.title, push.body) for push in bellwire.pushes()] == [("12 likes", "12 11 10 9 8 7 6 5 4 3")]


def test_frequency_cap_is_per_user_and_keeps_capped_item_in_inbox(app, bellwire):
    bellwire.register("ana", "tablet")
    bellwire.register("eve", "eve")
    *_, capped_id = app.notify_price_drops("A", "B", "C")
    app.notify_price_drops("D", user="eve")
    bellwire.run(3700)
    assert (app.get_pushed_products(), app.get_pushed_products("tablet"), app.get_pushed_products("eve")) == (
        ["A", "B"],
        ["A", "B"],
        ["D"],
    )
    assert app.get_inbox_titles() == ["C is cheaper", "B is cheaper", "A is cheaper"]
    assert any("limit allows" in text for text in app.get_explanations(notification_id=capped_id))


def test_frequency_cap_uses_sliding_window(app, bellwire):
    app.notify_price_drops("A")
    bellwire.run(2400)
    app.notify_price_drops("B", "capped")
    bellwire.run(1300)
    app.notify_price_drops("C", "capped")
    bellwire.run(2400)
    app.notify_price_drops("D", "capped")
    assert app.get_pushed_products() == ["A", "B", "C", "D"]


def test_frequency_cap_counts_retried_delivery_once(app, bellwire):
    bellwire.fail("UNAVAILABLE", times=3)
    app.notify_price_drops("A")
    bellwire.run(30)
    app.notify_price_drops("B", "capped")
    bellwire.run(300)
    assert sorted(app.get_pushed_products()) == ["A", "B"]


def test_frequency_cap_ignores_user_without_devices(app, bellwire):
    app.notify_price_drops("A", "B", user="eve")
    bellwire.register("eve", "eve")
    app.notify_price_drops("C", user="eve")
    assert app.get_pushed_products("eve") == ["C"]


def test_documented_broadcast_run_twice_sends_once(app, bellwire, examples):
    bellwire.register("eve", "eve")
    for _ in range(2):
        bellwire.sql(examples(DOCS_PAGE, "Broadcasts")["sql"][0])
        bellwire.settle()
    assert app.get_push_titles() == app.get_push_titles("eve") == ["Trips can now be shared"]
