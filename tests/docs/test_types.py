"""The examples of docs/types.md, on the emulated stack."""

import json

import pytest


@pytest.fixture
def example_loader(bellwire, examples, tmp_path):
    """A function that applies a section's TOML and returns a function that notifies the user "u"."""

    def notify_user(type, **data):
        bellwire.sql(
            "select bellwire.notify('u', :type, cast(:data as jsonb))", type=type, data=json.dumps(data)
        )
        bellwire.settle()

    def apply_example(heading):
        config = tmp_path / "bellwire.toml"
        config.write_text(examples("docs/types.md", heading)["toml"][0], encoding="utf-8")
        bellwire.migrate(config)
        bellwire.register("u", platform="ios")
        return notify_user

    return apply_example


def test_push_inbox_stream_and_explain_use_user_locale(bellwire, example_loader):
    notify_user, user = example_loader("Languages"), bellwire.api("u")
    for locale, texts in [
        ("pt_br", ("22 comentários", "Abra a conversa")),
        ("PT", ("22 comentários", "Abrir a conversa")),
        ("pl-PL", ("22 komentarze", "Open the thread")),
        ("ja", ("22 comments", "Open the thread")),
    ]:
        user.patch("/v1/me", json={"locale": locale}).raise_for_status()
        with user.stream("GET", "/v1/stream") as stream:
            events = (json.loads(line[5:]) for line in stream.iter_lines() if line.startswith("data:"))
            next(events)
            notify_user("comments", total=22)
            assert next(event["title"] for event in events if "title" in event) == texts[0]
        push = bellwire.pushes()[-1]
        assert (push.title, push.body) == texts
        assert {(item["title"], item["body"]) for item in user.get("/v1/notifications").json()} == {texts}
        explanation = bellwire.api().get("/v1/ops/explain", params={"user_id": "u"}).json()
        assert {trace["title"] for trace in explanation["notifications"]} == {texts[0]}


def test_data_only_push_has_no_visible_notification(bellwire, example_loader):
    example_loader("Data-only pushes")("sync", folder="drafts")
    [push] = bellwire.pushes()
    assert push.data["folder"] == "drafts"
    assert "notification" not in str(push.message)
    assert push.message["apns"] == {
        "headers": {"apns-push-type": "background", "apns-priority": "5"},
        "payload": {"aps": {"content-available": 1}},
    }
