import socket

from bellwire.operations.dead_letters import BATCH_SIZE, DeadLetterFilter, replay_dead_letters


def test_replay_sends_only_to_failed_device(bellwire, ops):
    working_token, failing_token = bellwire.register("ana"), bellwire.register("ana")
    bellwire.fail("THIRD_PARTY_AUTH_ERROR", token=failing_token)
    id = ops.notify()
    bellwire.settle()
    assert ops.get_channel_traces(id)["push"]["text"].endswith("It can be replayed.")
    bellwire.register("ana")
    assert ops.replay_dead_letters()["replayed"] == 1
    bellwire.wait_for_pushes(2)
    bellwire.settle()
    assert [push.token for push in bellwire.pushes()] == [working_token, failing_token]
    assert [item["state"] for item in ops.get_channel_traces(id)["push"]["devices"]] == [
        "sent",
        "sent",
        "skipped",
    ]
    assert ops.replay_dead_letters()["matched"] == 0


def test_replay_resets_retry_deadline(bellwire, ops):
    bellwire.register("ana")
    bellwire.fail("UNAVAILABLE", times=None)
    ops.notify()
    bellwire.settle()
    bellwire.jump(3700)
    bellwire.settle()
    assert ops.replay_dead_letters()["replayed"] == 1
    bellwire.settle()
    assert bellwire.sql("select status, attempts from bellwire.outbox") == [("pending", 1)]


def test_replay_skips_stale_deliveries_and_dry_run_reports_same_counts(bellwire, ops):
    bellwire.register("ana")
    bellwire.fail("SENDER_ID_MISMATCH", times=None)
    for subject in ("cancelled", "read", "replaced", "fresh"):
        ops.notify(extra_arguments=f", subject => '{subject}'")
    ops.notify(extra_arguments=", expires_at => bellwire.now() + interval '1 minute'")
    ops.insert_rejected_notification()
    bellwire.settle()
    bellwire.recover()
    bellwire.sql("select bellwire.cancel('ana', 'cancelled'), bellwire.mark_read('ana', 'read')")
    ops.notify(extra_arguments=", subject => 'replaced'")
    bellwire.run(61)
    dry_run_result = ops.replay_dead_letters(dry_run=True)
    assert (
        dry_run_result["matched"],
        dry_run_result["replayed"],
        ops.get_json("status")["dead_letters"],
    ) == (6, 1, 6)
    assert dry_run_result["skipped"] == dict.fromkeys(
        ["cancelled", "read", "replaced", "expired", "refused"], 1
    )
    assert ops.replay_dead_letters() == dry_run_result | {"dry_run": False}
    assert ops.get_json("status")["dead_letters"] == 5


def test_replay_single_attempt_job_runs_again_only_by_id_and_until_12_hours_late(bellwire, ops, tmp_path):
    with socket.socket() as unlistening_socket:
        unlistening_socket.bind(("127.0.0.1", 0))
        config = tmp_path / "jobs.toml"
        config.write_text(
            f'[jobs.once]\nurl = "http://127.0.0.1:{unlistening_socket.getsockname()[1]}"\nattempts = 1'
        )
        bellwire.migrate(config)
        job = {"kind": "job", "title": "Once", "in": 60, "job": {"name": "once"}}
        bellwire.api("ana").post("/v1/schedule", json=job).raise_for_status()
        bellwire.run(61)
        [first] = ops.get_json("dead-letters")
        assert ops.replay_dead_letters()["skipped"] == {"single attempt": 1}
        assert ops.replay_dead_letters(ids=[first["notification_id"]])["replayed"] == 1
        bellwire.settle()
    [second] = ops.get_json("dead-letters")
    assert second["failed_at"] > first["failed_at"]
    assert second["error"].startswith("no response from the app")
    bellwire.jump(12 * 3600)
    assert ops.replay_dead_letters()["skipped"] == {"too late": 1}


def test_dead_letter_filters_apply_equally_to_list_and_replay(bellwire, ops):
    ops.insert_finished_deliveries(3)
    [newest] = ops.get_json("dead-letters", limit=1)
    for filters, expected_count in [
        ({"user_id": "u2"}, 1),
        ({"ids": [newest["notification_id"]]}, 1),
        ({"type": " Message ", "channel": "PUSH", "error": "OOM", "since": "1h ago"}, 3),
        ({"type": "timer"}, 0),
        ({"channel": "push.bulk"}, 0),
        ({"error": "%"}, 0),
        ({"since": "2999-01-01T00:00Z"}, 0),
        ({"since": "2999-01-01T00:00 02:00"}, 0),  # A query string decodes + as a space.
    ]:
        assert (
            len(ops.get_json("dead-letters", **filters))
            == ops.replay_dead_letters(dry_run=True, **filters)["matched"]
            == expected_count
        )
    first = ops.api.get("/v1/ops/dead-letters?limit=2")
    assert [item["user_id"] for item in ops.api.get(first.links["next"]["url"]).json()] == ["u1"]


def test_replay_over_batch_size_resumes_from_cursor(bellwire, ops):
    ops.insert_finished_deliveries(BATCH_SIZE + 5)
    first, last = replay_dead_letters(bellwire.engine, DeadLetterFilter(), dry_run=True)
    assert (first.matched, last.matched, last.next) == (BATCH_SIZE, BATCH_SIZE + 5, None)
    assert ops.replay_dead_letters(cursor=first.next)["replayed"] == 5
    assert ops.replay_dead_letters()["replayed"] == BATCH_SIZE


def test_replay_with_invalid_filter_replays_nothing(ops):
    ops.insert_finished_deliveries(1)
    invalid_fields = {
        "user_id": "",
        "channel": "fax",
        "since": "2030-01-01",
        "ids": ["x"],
        "cursor": "x",
        "user": "u",
    }
    for field, value in invalid_fields.items():
        response = ops.api.post("/v1/ops/replay", json={field: value})
        assert (response.status_code, field in response.text) == (422, True)
    assert ops.replay_dead_letters(ids=[])["matched"] == 0
    assert ops.get_json("status")["dead_letters"] == 1


def test_replay_with_out_of_range_timestamp_names_invalid_field(ops):
    for timestamp in ("0001-01-01T00:00+02:00", "9999-12-31T23:59-02:00"):
        for field, value in {"since": timestamp, "cursor": f"{timestamp}/1"}.items():
            response = ops.api.post("/v1/ops/replay", json={field: value})
            assert (response.status_code, response.json().get("field")) == (422, field)
