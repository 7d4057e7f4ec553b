"""The link and the `renotify` option of web pushes."""

import json

import pytest
from tests.support.fakes import make_delivery

from bellwire.channels.push import PushChannel
from bellwire.providers.fcm.payload import MAX_MESSAGE_BYTES, WebOptions, encode_message, resolve_web_link

APP_URL = "https://app.example.com/"


def get_message(emulator, token):
    [accepted] = emulator.get("/fcm/messages", params={"token": token}).json()
    return accepted["message"]


@pytest.mark.parametrize(
    ("link", "app_url", "expected"),
    [
        ("/orders/é 1?a=b", APP_URL, f"{APP_URL}orders/%C3%A9%201?a=b"),
        ("HTTPS://example.com/a", None, "https://example.com/a"),
        (None, APP_URL, APP_URL),
        (None, None, None),
        ("/a", None, None),
        ("/a", "http://127.0.0.1:8080", None),
        ("/a", "not a URL", None),
        ("http://example.com/a", APP_URL, None),
        ("myapp://a", APP_URL, None),
        ("https://[", APP_URL, None),
    ],
)
def test_web_link_is_absolute_https_or_absent(link, app_url, expected):
    assert resolve_web_link(link, app_url) == expected


@pytest.mark.parametrize(
    ("link_length", "body_length", "extra_length", "has_link"),
    [(10, 5000, 0, True), (1500, 10, 0, True), (1500, 1000, 0, False), (900, 10, 2000, False)],
)
def test_web_link_is_dropped_only_when_it_does_not_fit(link_length, body_length, extra_length, has_link):
    spec = {"title": "Hi", "body": "{{ body }}", "link": "{{ link }}", "push": {"data": ["extra"]}}
    data = {"link": "/" + "x" * link_length, "body": "b" * body_length, "extra": "e" * extra_length}
    message = PushChannel().render_message(make_delivery(spec, data))
    encoded = encode_message(message, WebOptions(resolve_web_link(data["link"], APP_URL), True))
    payload = json.loads(encoded)
    assert len(encoded) <= MAX_MESSAGE_BYTES
    assert (payload["data"]["link"], "fcm_options" in payload["webpush"]) == (data["link"], has_link)
    assert payload["notification"]["body"].startswith("b" * min(body_length, 1000))


def test_link_and_renotify_are_sent_to_browsers_only(db, emulator, workers):
    db.register("u1", "browser", "web")
    db.register("u1", "phone")
    db.sql("""select bellwire.notify('u1', 'message', '{"title": "Hi", "link": "/orders/7"}')""")
    workers["push.normal"].handle_wakeup()
    webpush = get_message(emulator, "browser")["webpush"]
    assert webpush["fcm_options"] == {"link": f"{APP_URL}orders/7"}
    assert webpush["notification"]["renotify"] is True
    assert get_message(emulator, "phone")["webpush"] == {
        "notification": {"tag": webpush["notification"]["tag"]}
    }


@pytest.mark.parametrize(
    ("error", "subject", "expected"),
    [
        ("UNAVAILABLE", "chat", True),
        ("GATEWAY_TIMEOUT", "chat", False),
        ("RESET", "chat", False),
        ("UNAVAILABLE", None, False),
    ],
)
def test_retry_renotifies_only_a_replacement_that_cannot_have_arrived(
    db, emulator, workers, error, subject, expected
):
    db.register("u1", "browser", "web")
    db.notify(subject=subject)
    emulator.post("/fcm/faults", json={"error": error}).raise_for_status()
    workers["push.normal"].handle_wakeup()
    db.advance(13)
    workers["push.normal"].handle_wakeup()
    assert get_message(emulator, "browser")["webpush"]["notification"].get("renotify", False) is expected


def test_send_after_expired_lease_does_not_renotify(db, emulator, workers):
    db.register("u1", "browser", "web")
    db.notify(subject="chat")
    db.get_repository().claim_batch(1)
    db.expire_leases()
    workers["push.normal"].handle_wakeup()
    assert "renotify" not in get_message(emulator, "browser")["webpush"]["notification"]
