import json

from tests.support.fakes import make_delivery

from bellwire.channels.webhook import WebhookChannel

SPEC = {"title": "Paid", "channels": ["webhook"], "webhook": {"url": "https://app.example/hook"}}


def test_webhook_body_has_event_time_in_every_attempt():
    first, retry = (
        WebhookChannel("fake").render_message(make_delivery(SPEC, due_at=60.25, now=now)).body
        for now in (61, 900)
    )
    assert first == retry
    assert json.loads(first)["timestamp"] == "1970-01-01T00:01:00.250000Z"
