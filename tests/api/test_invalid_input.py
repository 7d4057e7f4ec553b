import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

SEND, DEVICES, INBOX, SEEN = "/v1/send", "/v1/push/devices", "/v1/notifications", "/v1/notifications/seen"
ALICE = {"Bellwire-User": "alice"}
VALID_BODIES = {
    SEND: {"user_ids": ["alice"], "type": "message"},
    DEVICES: {"token": "t", "platform": "ios"},
    SEEN: {},
}
INVALID_INSTANTS = [
    "2030-01-01T09:00:00",
    "2030-01-01",
    "0001-01-01T00:00+14:00",
    "9999-12-31T23:59-12:00",
    "soon",
]


def build_nested_json(levels):
    return '{"a":' * levels + "1" + "}" * levels


def build_send_body(data):
    return f'{{"user_ids": ["alice"], "type": "message", "data": {data}}}'


def format_test_id(value):
    return f"{value!a:.40}"


def assert_error_field(response, field, status=422):
    assert response.headers["Content-Type"] == "application/problem+json"
    problem = response.json()
    assert (response.status_code, problem["status"], problem["field"]) == (status, status, field)
    assert problem["detail"].startswith(f"{field}: ")
    assert len(problem["detail"]) < 400


@pytest.mark.parametrize(
    ("path", "change", "field"),
    [
        (DEVICES, {"token": " "}, "token"),
        (DEVICES, {"token": None}, "token"),
        (DEVICES, {"token": 7}, "token"),
        (DEVICES, {"token": "a\x00"}, "token"),
        (DEVICES, {"token": "é" * 1025}, "token"),
        (DEVICES, {"token": None, "fid": "x" * 2049}, "fid"),
        (DEVICES, {"fid": "both"}, "token"),
        (DEVICES, {"platform": "windows"}, "platform"),
        (DEVICES, {"user_id": "bob"}, "user_id"),
        (DEVICES, {"\ud800": 1}, "\\ud800"),
        (SEND, {"user_ids": []}, "user_ids"),
        (SEND, {"user_ids": "alice"}, "user_ids"),
        (SEND, {"user_ids": ["a"] * 10_001}, "user_ids"),
        *(
            (SEND, {"user_ids": ["a", invalid]}, "user_ids[1]")
            for invalid in ("", None, True, 1.5, "x" * 256, "b ")
        ),
        (SEND, {"type": "x" * 5000}, "type"),
        (SEND, {"subject": "\udfff"}, "subject"),
        (SEND, {"dedupe_key": "\x00"}, "dedupe_key"),
        (SEND, {"data": [1]}, "data"),
        (SEND, {"data": {"a": ["ok", "\x00"]}}, "data.a[1]"),
        (SEND, {"data": {"a": "é" * 8192}}, "data"),
        *((SEND, {"send_at": invalid}, "send_at") for invalid in (*INVALID_INSTANTS, 600, True)),
        (SEND, {"expires_at": "2030-02-30T00:00:00Z"}, "expires_at"),
        (SEEN, {"at": "2030-01-01T09:00:00"}, "at"),
    ],
    ids=format_test_id,
)
def test_invalid_field_is_named_and_nothing_is_stored(api, sql, path, change, field):
    assert_error_field(
        api().post(path, content=json.dumps(VALID_BODIES[path] | change), headers=ALICE), field
    )
    assert sql("select id from bellwire.notifications union all select id from bellwire.devices") == []


@pytest.mark.parametrize(
    ("body", "field"),
    [
        *((body, "body") for body in ("", "{", "[]", "null", '"text"', b'{"type": "\xff"}', "[" * 100_000)),
        *((build_send_body(f'{{"n": {n}}}'), "data.n") for n in ("NaN", "-Infinity", "1e999", "9" * 5000)),
        *((build_send_body(build_nested_json(levels)), "data") for levels in (33, 500)),
    ],
    ids=format_test_id,
)
def test_unstorable_body_returns_422(api, body, field):
    assert_error_field(api().post(SEND, content=body), field)


@pytest.mark.parametrize(
    "data", [build_nested_json(32), json.dumps({"a": "é" * 8187}), '{"a": {"from": 1}}'], ids=format_test_id
)
def test_data_within_limits_round_trips(api, data):
    assert api().post(SEND, content=build_send_body(data)).status_code == 202
    assert api("alice").get(INBOX).json()[0]["data"] == json.loads(data)


def test_oversized_body_returns_413_with_or_without_content_length(api):
    largest_body = json.dumps(VALID_BODIES[SEND]).ljust(2**20).encode()
    assert api().post(SEND, content=largest_body).status_code == 202
    assert_error_field(api().post(SEND, content=largest_body + b" "), "body", 413)
    assert_error_field(api().post(SEND, content=iter([largest_body, b" "])), "body", 413)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("limit", value) for value in ("0", "201", "many", "9" * 5000)),
        *(("cursor", value) for value in ("", "abc", "é", "\x00", "f" * 22, "A" * 5000)),
        *(("since", value) for value in INVALID_INSTANTS),
        ("limt", "5"),
    ],
    ids=format_test_id,
)
def test_invalid_query_parameter_is_named(api, name, value):
    assert_error_field(api("alice").get(INBOX, params={name: value}), name)


def test_invalid_path_or_header_text_is_named(api):
    for token in ("a%00b", "%20", ""):
        assert_error_field(api("alice").delete(f"{DEVICES}/{token}"), "token")
    for key in ("", "k" * 256):
        response = api().post(SEND, json=VALID_BODIES[SEND], headers={"Idempotency-Key": key})
        assert_error_field(response, "Idempotency-Key")
    assert "has 256 characters; the limit is 255" in response.json()["detail"]


def test_misspelled_field_gets_suggestion(api):
    response = api().post(SEND, json={"user_id": ["alice"], "type": "message"})
    assert response.json()["detail"] == "user_id: is not a known field; did you mean user_ids?"


@pytest.mark.parametrize("content_type", ["application/x-www-form-urlencoded", "text/plain"])
def test_body_is_parsed_as_json_for_any_content_type(api, content_type):
    assert (
        api()
        .post(SEND, content=json.dumps(VALID_BODIES[SEND]), headers={"Content-Type": content_type})
        .status_code
        == 202
    )


TEXT = st.text(st.characters() | st.sampled_from("\x00\ud800%:'\\"), max_size=8)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=6,
)
FIELDS = [
    *((SEND, name) for name in ("user_ids", "type", "data", "dedupe_key", "subject", "send_at")),
    *((DEVICES, name) for name in ("token", "fid", "platform")),
    (SEEN, "at"),
]


@settings(max_examples=250, suppress_health_check=list(HealthCheck))
@given(target=st.sampled_from(FIELDS), value=VALUES)
def test_arbitrary_field_value_is_accepted_or_named(api, target, value):
    path, name = target
    response = api().post(path, content=json.dumps(VALID_BODIES[path] | {name: value}), headers=ALICE)
    if response.is_success:
        assert api().get(INBOX, params={"limit": 1}, headers=ALICE).status_code == 200
    else:
        assert response.status_code == 422
        assert name in response.json()["detail"]


@pytest.mark.parametrize(
    ("other", "status"), [("alice%0A", 422), ("%0Aalice", 422), ("alice%0Ab", 204), ("alice/", 204)]
)
def test_path_user_id_is_not_truncated(api, notify, other, status):
    notify("alice")
    assert api().delete(f"/v1/users/{other}").status_code == status
    assert len(api("alice").get(INBOX).json()) == 1
