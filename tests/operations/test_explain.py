from hypothesis import given
from hypothesis import strategies as st

from bellwire.notifications.reasons import Reason
from bellwire.operations.messages import REASON_MESSAGES, STATE_MESSAGES, format_message


def test_explain_traces_each_device_without_exposing_tokens(bellwire, ops):
    tokens = [bellwire.register("ana") for _ in range(4)]
    for token, error in zip(
        tokens[1:], ["UNAVAILABLE", "THIRD_PARTY_AUTH_ERROR", "UNREGISTERED"], strict=True
    ):
        bellwire.fail(error, times=None, token=token)
    id = ops.notify()
    bellwire.settle()
    push = ops.get_channel_traces(id)["push"]
    assert push["text"].startswith("Attempt 1 failed (503")
    assert [device["state"] for device in push["devices"]] == ["sent", "retrying", "failed", "gone"]
    assert push["devices"][0]["label"] == f"android device…{tokens[0][-6:]}"
    assert not any(token in str(ops.get_json("explain", user_id="ana")) for token in tokens)


def test_explain_undelivered_notification_reports_reason(bellwire, ops):
    send_at_argument = ", send_at => bellwire.now() + interval '1 day'"
    expected = {
        ops.notify(): ("had no devices", "unread"),
        ops.notify(extra_arguments=send_at_argument): ("Scheduled for", "Scheduled for"),
        ops.notify(extra_arguments=f"{send_at_argument}, subject => 'a'"): ("replaced it", "replaced it"),
        ops.notify(extra_arguments=f"{send_at_argument}, subject => 'a'"): ("was cancelled", "was cancelled"),
        ops.notify(extra_arguments=f"{send_at_argument}, subject => 'b'"): ("already read", "Scheduled for"),
        ops.notify(extra_arguments=", expires_at => '2000-01-01Z'"): ("expired", "unread"),
    }
    bellwire.sql("select bellwire.cancel('ana', 'a'), bellwire.mark_read('ana', 'b')")
    bellwire.settle()
    for id, (push, inbox) in expected.items():
        traces = ops.get_channel_traces(id)
        assert push in traces["push"]["text"]
        assert inbox in traces["inbox"]["text"]
    assert (
        "Rejected when it was created: data must be"
        in ops.get_channel_traces(ops.insert_rejected_notification())["push"]["text"]
    )


def test_explain_labels_digest_and_returns_badge_update_only_by_id(bellwire, ops, tmp_path):
    (tmp_path / "types.toml").write_text('[types.book]\ntitle = "New: {{ title }}"\ndigest.window = "1m"')
    bellwire.migrate(tmp_path / "types.toml")
    bellwire.register("ana", platform="ios")
    ops.notify(type="book", title="Emma")
    read_id = ops.notify()
    bellwire.run(61)
    bellwire.api("ana").post(f"/v1/notifications/{read_id}/read").raise_for_status()
    titles = [trace["title"] for trace in ops.get_json("explain", user_id="ana")["notifications"]]
    assert titles == ["(a digest)", "Hello", "New: Emma"]
    [(badge_id,)] = bellwire.sql("select notification_id from bellwire.outbox where type = 'badge'")
    [trace] = ops.get_json("explain", notification_id=badge_id)["notifications"]
    assert trace["title"] == "(the unread count, for iOS)"


def test_explain_inbox_only_type_reports_no_delivery(bellwire, ops, tmp_path):
    (tmp_path / "types.toml").write_text('[types.quiet]\ntitle = "Psst"\nchannels = ["inbox"]')
    bellwire.migrate(tmp_path / "types.toml")
    [inbox] = ops.get_channel_traces(ops.notify(type="quiet")).values()
    assert "only to the inbox" in inbox["text"]


def test_explain_pruned_rows_reports_pruning(bellwire, ops):
    id = ops.notify()
    bellwire.settle()
    bellwire.sql("delete from bellwire.deliveries")
    assert ops.get_channel_traces(id)["push"]["state"] == "pruned"
    bellwire.sql("delete from bellwire.notifications")
    assert "pruned" in ops.get_json("explain", notification_id=id)["summary"]
    assert "no devices, and no notification" in ops.get_json("explain", user_id="ana")["summary"]


def test_explain_unknown_reason_and_channel_uses_fallback_message(bellwire, ops):
    id = ops.notify(extra_arguments=", send_at => bellwire.now() + interval '1 day'")
    bellwire.sql("update bellwire.deliveries set queue = 'pigeon.normal', error = 'bad weather'")
    assert ops.get_channel_traces(id)["pigeon"]["text"].endswith("UTC: bad weather.")


@given(st.text(min_size=1).map("?{}!".format))
def test_format_message_does_not_interpret_reason_as_format_string(reason):
    assert format_message(STATE_MESSAGES["skipped"], reason) == f"Not sent: {reason}."


def test_reason_messages_cover_every_reason():
    assert REASON_MESSAGES.keys() == set(Reason)
