from urllib.parse import quote

import pytest

DEVICES = "/v1/push/devices"
OWNERS = "select user_id, token from bellwire.devices order by id"


def register_device(client, token, **options):
    return client.post(DEVICES, json={"token": token, "platform": "android"}, **options)


def test_register_normalizes_token_and_platform(api, sql):
    assert api("alice").post(DEVICES, json={"token": " abc\n", "platform": " iOS "}).status_code == 204
    assert api("alice").post(DEVICES, json={"fid": "def", "platform": "web"}).status_code == 204
    assert sql("select user_id, token, platform, is_fid from bellwire.devices order by id") == [
        ("alice", "abc", "ios", False),
        ("alice", "def", "web", True),
    ]


@pytest.mark.parametrize("token", ["cX1:APA91b/Hq-_z", "/a//b/", "é?%#", "x" * 2048], ids=lambda t: t[:20])
def test_unregister_by_path_or_body_removes_device(api, sql, token):
    alice = api("alice")
    for remove in (
        lambda: alice.delete(f"{DEVICES}/{quote(token, safe=':/')}"),
        lambda: alice.delete(f"{DEVICES}/{quote(token, safe='')}"),
        lambda: alice.request("DELETE", DEVICES, json={"token": token}),
    ):
        register_device(alice, token)
        assert sql(OWNERS) == [("alice", token)]
        assert remove().status_code == 204
        assert sql(OWNERS) == []


def test_unregister_by_previous_owner_keeps_device(api, sql):
    register_device(api("alice"), "phone")
    register_device(api("bob"), "phone")
    assert api("alice").delete(f"{DEVICES}/phone").status_code == 204
    assert api("alice").request("DELETE", DEVICES, json={"token": "phone"}).status_code == 204
    assert sql(OWNERS) == [("bob", "phone")]


def test_register_retry_with_same_key_keeps_new_owner(api, sql):
    register_device(api("alice"), "phone", headers={"Idempotency-Key": "login"})
    register_device(api("bob"), "phone", headers={"Idempotency-Key": "login"})
    assert register_device(api("alice"), "phone", headers={"Idempotency-Key": "login"}).status_code == 204
    assert sql(OWNERS) == [("bob", "phone")]


def test_register_at_device_limit_refreshes_but_does_not_add(api, sql):
    sql("select bellwire.register_device('alice', 't' || n, 'web') from generate_series(1, 1000) n")
    assert register_device(api("alice"), "t1").status_code == 204
    problem = register_device(api("alice"), "one more").json()
    assert (problem["status"], problem["field"]) == (422, "token")
    assert "1000 devices" in problem["detail"]


def test_list_user_devices_returns_own_devices_without_tokens(api):
    for user_id, token in (("alice", "cX1:APA91b" * 4 + "123456"), ("alice", "xyz"), ("bob", "other")):
        register_device(api(user_id), token)
    devices = api().get("/v1/users/alice/devices").json()
    assert [(device["platform"], device["provider"], device["token_suffix"]) for device in devices] == [
        ("android", "fcm", "123456"),
        ("android", "fcm", ""),
    ]
    assert devices[0].keys() == {"id", "platform", "provider", "is_fid", "token_suffix", "last_seen_at"}
    assert api().get("/v1/users/nobody/devices").json() == []


@pytest.mark.parametrize("sql_argument", [None, "'7'", "7"], ids=["rest", "text", "integer"])
def test_unregister_devices_removes_only_that_users_devices(api, sql, notify, sql_argument):
    for user_id, token in (("7", "phone"), ("7", "tablet"), ("bob", "other")):
        register_device(api(user_id), token)
    notify("7")
    if sql_argument:
        sql(f"select bellwire.unregister_devices({sql_argument})")
    else:
        assert api().delete("/v1/users/7/devices").status_code == 204
    assert sql(OWNERS) == [("bob", "other")]
    assert len(api("7").get("/v1/notifications").json()) == 1


def test_user_id_with_encoded_slash_does_not_match_devices_route(api, sql):
    register_device(api("team"), "first")
    register_device(api("team/devices"), "second")
    assert len(api().get("/v1/users/team%2Fdevices/devices").json()) == 1
    assert api().delete("/v1/users/team%2Fdevices").status_code == 204
    assert sql(OWNERS) == [("team", "first")]
