"""The FCM emulator, tested through the Firebase Admin SDK and a plain HTTP client."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import firebase_admin
import httpx
import pytest
import uvicorn
from fastapi import FastAPI
from firebase_admin import _http_client, exceptions, messaging
from google.oauth2.credentials import Credentials
from hypothesis import given
from hypothesis import strategies as st
from pydantic_core import to_json

from bellwire_emulators.fcm import FcmEmulator, create_router
from bellwire_emulators.fcm.errors import ERROR_RESPONSES, MessageRejectedError
from bellwire_emulators.fcm.validation import parse_request, validate_message
from bellwire_emulators.local_resources import bind_port
from bellwire_emulators.testing import until

SEND_PATH = "/v1/projects/demo/messages:send"
INVALID_TOKEN_MESSAGE = "The registration token is not a valid FCM registration token"


@pytest.fixture(scope="module")
def client():
    app = FastAPI()
    app.include_router(create_router(FcmEmulator(lambda: datetime.now(UTC))))
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1))
    with bind_port(0) as listener, ThreadPoolExecutor() as pool:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        pool.submit(server.run, [listener])
        with httpx.Client(base_url=url, trust_env=False) as client:
            yield client
        server.should_exit = True


@pytest.fixture
def fcm(client):
    client.delete("/fcm/faults")
    client.delete("/fcm/messages")
    client.headers["Authorization"] = f"Bearer {client.post('/oauth/token').json()['access_token']}"
    return client


@pytest.fixture
def sdk_sender(fcm, monkeypatch):
    url = str(fcm.base_url).rstrip("/")
    monkeypatch.setattr(messaging._MessagingService, "FCM_URL", url + "/v1/projects/{0}/messages:send")
    monkeypatch.setattr(_http_client.DEFAULT_RETRY_CONFIG, "backoff_factor", 0)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    credentials = Credentials(
        None, "fake", token_uri=f"{url}/oauth/token", client_id="fake", client_secret="fake"
    )
    app = firebase_admin.initialize_app(credentials, {"projectId": "demo", "httpTimeout": 10}, "emulated")
    yield lambda dry_run=False, **fields: messaging.send(
        messaging.Message(fid="phone-1", **fields), dry_run, app
    )
    firebase_admin.delete_app(app)


def send_message(fcm, token="phone-1", **fields):
    return fcm.post(SEND_PATH, json={"message": {"token": token, **fields}})


def inject_fault(fcm, error, **fault):
    fcm.post("/fcm/faults", json={"error": error, **fault}).raise_for_status()


def summarize_error(response):
    """Return whether there is an FcmError detail, and the invalid fields (None without BadRequest)."""
    details = {
        detail["@type"].rpartition(".")[2]: detail for detail in response.json()["error"].get("details", [])
    }
    bad_request = details.get("BadRequest")
    return "FcmError" in details, bad_request and [v["field"] for v in bad_request.get("fieldViolations", [])]


def test_sdk_message_with_all_platform_configs_is_accepted(fcm, sdk_sender):
    android_notification = messaging.AndroidNotification(
        tag="t", channel_id="c", priority="high", visibility="private", event_timestamp=datetime.now(UTC)
    )
    name = sdk_sender(
        notification=messaging.Notification("Hello", "Body 🔔"),
        data={"link": "/a"},
        android=messaging.AndroidConfig(
            priority="high", ttl=3.5, collapse_key="k", notification=android_notification
        ),
        apns=messaging.APNSConfig({"apns-collapse-id": "t"}, messaging.APNSPayload(messaging.Aps(badge=2))),
        webpush=messaging.WebpushConfig(
            {"TTL": "60"}, fcm_options=messaging.WebpushFCMOptions("https://app.example/a")
        ),
    )
    [accepted] = fcm.get("/fcm/messages").json()
    assert name.startswith("projects/demo/messages/")
    assert (accepted["name"], accepted["token"]) == (name, "phone-1")
    assert accepted["message"]["notification"] == {"title": "Hello", "body": "Body 🔔"}
    assert accepted["accepted_at"].endswith("Z")


def test_dry_run_validates_without_delivering(fcm, sdk_sender):
    assert sdk_sender(dry_run=True)
    with pytest.raises(exceptions.InvalidArgumentError, match="from"):
        sdk_sender(dry_run=True, data={"from": "x"})
    assert fcm.get("/fcm/messages").json() == []


SDK_ERRORS = {
    **{
        name: exceptions.InvalidArgumentError
        for name in ERROR_RESPONSES
        if name.startswith(("INVALID_", "APNS_TOKEN_")) or name in ("TOO_LARGE", "NO_TARGET")
    },
    "UNREGISTERED": messaging.UnregisteredError,
    "NOT_FOUND": exceptions.NotFoundError,
    "SENDER_ID_MISMATCH": messaging.SenderIdMismatchError,
    "PERMISSION_DENIED": exceptions.PermissionDeniedError,
    "THIRD_PARTY_AUTH_ERROR": messaging.ThirdPartyAuthError,
    "APNS_AUTH_ERROR": messaging.ThirdPartyAuthError,
    "UNAUTHENTICATED": exceptions.UnauthenticatedError,
    "QUOTA_EXCEEDED": messaging.QuotaExceededError,
    "UNAVAILABLE": exceptions.UnavailableError,
    "INTERNAL": exceptions.InternalError,
    "UNSPECIFIED_ERROR": exceptions.InternalError,
    "BAD_GATEWAY": exceptions.UnknownError,
    "GATEWAY_TIMEOUT": exceptions.UnknownError,
    "RESET": exceptions.UnavailableError,
}


@pytest.mark.parametrize(("error", "expected"), SDK_ERRORS.items())
def test_sdk_maps_each_fault_to_its_exception(fcm, sdk_sender, error, expected):
    inject_fault(fcm, error, times=None)
    with pytest.raises(exceptions.FirebaseError) as raised:
        sdk_sender()
    assert type(raised.value) is expected
    assert fcm.get("/fcm/messages").json() == []


@pytest.mark.parametrize(
    ("error", "has_token_message", "expected"),
    [
        ("INVALID_TOKEN", True, (True, ["message.token"])),
        ("INVALID_TOKEN_TEXT_ONLY", True, (True, None)),
        ("INVALID_TOKEN_FIELD_ONLY", False, (False, ["message.token"])),
        ("INVALID_DATA", False, (False, ["message.data[0].value"])),
    ],
)
def test_invalid_argument_faults_match_known_formats(fcm, error, has_token_message, expected):
    inject_fault(fcm, error)
    response = send_message(fcm)
    assert (response.json()["error"]["message"] == INVALID_TOKEN_MESSAGE) == has_token_message
    assert summarize_error(response) == expected


@pytest.mark.parametrize(
    ("fields", "has_fcm_detail", "invalid_fields"),
    [
        ({"token": None}, True, ["message"]),
        ({"topic": "news"}, False, ["message"]),
        ({"token": "not a token"}, True, ["message.token"]),
        ({"token": None, "fid": "not a fid"}, True, ["message.fid"]),
        ({"token": None, "condition": "news &&"}, False, None),
        ({"badge": 1}, False, ["message"]),
        ({"android": {"notification": {"channel": "c"}}}, False, ["message.android.notification"]),
        ({"android": {"priority": "urgent"}}, False, ["message.android.priority"]),
        ({"android": {}, "android_v2": {}}, True, ["message.android_v2"]),
        *[({"data": {"a": "", "b": v}}, False, ["message.data[1].value"]) for v in (1, None, True, {})],
        *[({"data": {k: ""}}, True, ["message.data"]) for k in ("from", "message_type", "gcm", "google.x")],
        ({"android": {"data": {"gcm.notification.x": ""}}}, True, ["message.android.data"]),
        ({"data": {"k": "é" * 2048}}, True, []),
        ({"data": {"k": "x" * 2100}, "apns": {"payload": {"k": "x" * 2100}}}, True, []),
        ({"token": None, "topic": "news", "data": {"k": "x" * 2048}}, True, []),
        ({"android": {"ttl": "60"}}, False, ["message.android.ttl"]),
        ({"android": {"ttl": "-1s"}}, True, ["message.android.ttl"]),
        ({"android": {"ttl": "2419201s"}}, True, ["message.android.ttl"]),
        ({"webpush": {"headers": {"TTL": "-1"}}}, True, ["message.webpush.headers.TTL"]),
        ({"webpush": {"fcmOptions": {"link": "/trips"}}}, True, ["message.webpush.fcm_options.link"]),
        ({"webpush": {"fcmOptions": {"link": "https:///a"}}}, True, ["message.webpush.fcm_options.link"]),
        ({"apns": {"headers": {"apns-expiration": "1.5"}}}, True, ["message.apns.headers.apns-expiration"]),
        (
            {"apns": {"headers": {"apns-collapse-id": "é" * 33}}},
            True,
            ["message.apns.headers.apns-collapse-id"],
        ),
    ],
)
def test_invalid_message_returns_fcm_error_format(fcm, fields, has_fcm_detail, invalid_fields):
    response = send_message(fcm, **fields)
    assert (response.status_code, summarize_error(response)) == (400, (has_fcm_detail, invalid_fields))
    assert fcm.get("/fcm/messages").json() == []


@pytest.mark.parametrize(
    "fields",
    [
        {"android": {"collapseKey": "k", "priority": "HIGH", "notification": {"channelId": "c"}}},
        {"android": {"ttl": "2419200s"}, "apns": {"headers": {"apns-collapse-id": "x" * 64}}},
        {"data": {"k": "x" * 4095}},
        {"token": None, "condition": "'a' in topics && ('b' in topics || !('c' in topics))"},
    ],
)
def test_camel_case_and_boundary_values_are_accepted(fcm, fields):
    assert send_message(fcm, **fields).status_code == 200


@pytest.mark.parametrize("body", [b"", b"{", b"[]", b"\xff", rb'{"message": {"token": "\ud83d"}}'])
def test_malformed_body_returns_invalid_argument(fcm, body):
    assert fcm.post(SEND_PATH, content=body).json()["error"]["status"] == "INVALID_ARGUMENT"


FIELD_NAMES = st.sampled_from(
    ["data", "headers", "android", "apns", "webpush", "ttl", "fcmOptions", "link", "x"]
)
SCALARS = st.none() | st.booleans() | st.integers() | st.text(max_size=4)
JSON = st.recursive(
    SCALARS, lambda children: st.lists(children) | st.dictionaries(FIELD_NAMES, children), max_leaves=6
)


@given(st.dictionaries(FIELD_NAMES, JSON, max_size=2))
def test_arbitrary_json_is_accepted_or_rejected_with_400(fields):
    try:
        request, raw_message = parse_request(to_json({"message": {"token": "phone-1", **fields}}))
        validate_message(request.message, raw_message)
    except MessageRejectedError as error:
        assert error.response.status_code == 400


def test_unknown_or_revoked_access_token_returns_401(fcm):
    unknown_token_response = fcm.post(
        SEND_PATH, json={"message": {"token": "a"}}, headers={"Authorization": "Bearer x"}
    )
    assert (unknown_token_response.status_code, send_message(fcm).status_code) == (401, 200)
    inject_fault(fcm, "UNAUTHENTICATED")
    assert [send_message(fcm).status_code for _ in range(2)] == [401, 401]


def test_fault_applies_to_token_for_given_times_and_requests_are_listed(fcm):
    inject_fault(fcm, "unavailable", times=2, token="a", retry_after=30)
    responses = [send_message(fcm, token) for token in "baaa"]
    assert [response.headers.get("Retry-After") for response in responses] == [None, "30", "30", None]
    assert [attempt["status"] for attempt in fcm.get("/fcm/requests?token=a").json()] == [503, 503, 200]
    assert [message["token"] for message in fcm.get("/fcm/messages").json()] == ["b", "a"]
    assert len(fcm.get("/fcm/messages?token=b").json()) == 1


def test_delay_fault_accepts_message_before_responding(fcm):
    inject_fault(fcm, "DELAY")
    with ThreadPoolExecutor() as pool:
        response = pool.submit(send_message, fcm)
        until(lambda: fcm.get("/fcm/messages").json())
        assert not response.done()
        fcm.delete("/fcm/faults")
        assert response.result().status_code == 200


def test_hang_fault_times_out_without_accepting_message(fcm):
    inject_fault(fcm, "HANG")
    with pytest.raises(httpx.ReadTimeout):
        fcm.post(SEND_PATH, json={"message": {"token": "a"}}, timeout=httpx.Timeout(5, read=0.2))
    fcm.delete("/fcm/faults")
    assert [(attempt["status"], attempt["fault"]) for attempt in fcm.get("/fcm/requests").json()] == [
        (None, "HANG")
    ]
    assert fcm.get("/fcm/messages").json() == []


def test_garbage_fault_returns_invalid_utf8(fcm):
    inject_fault(fcm, "GARBAGE")
    with pytest.raises(UnicodeDecodeError):
        send_message(fcm).content.decode()


def test_unknown_fault_returns_422_with_valid_names(fcm):
    response = fcm.post("/fcm/faults", json={"error": "UNAVAILIBLE"})
    assert response.status_code == 422
    assert "UNAVAILABLE" in response.text
