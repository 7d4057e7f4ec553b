import time

import pytest
from tests.support.sending import apply_config, send_notification


@pytest.mark.parametrize("platform", ["ios", "android", "web"])
def test_push_payload_includes_options_and_expiry(bellwire, tmp_path, platform):
    apply_config(
        bellwire,
        tmp_path,
        """
        [types.photo]
        title = "A photo"
        push = { ttl = "1h", android_channel = "photos", sound = "ping.wav", image = "{{ url }}" }
    """,
    )
    bellwire.register("u", platform=platform)
    send_notification(bellwire, "photo", url="https://example.com/a.png")
    [message] = [push.message for push in bellwire.pushes()]
    android, apns = message["android"], message["apns"]
    assert message["notification"]["image"] == "https://example.com/a.png"
    assert android["notification"].items() >= {"channel_id": "photos", "sound": "ping.wav"}.items()
    assert apns["payload"]["aps"].items() >= {"sound": "ping.wav", "mutable-content": 1}.items()
    remaining_seconds = [
        int(android["ttl"].removesuffix("s")),
        int(apns["headers"]["apns-expiration"]) - time.time(),
        int(message["webpush"]["headers"]["TTL"]),
    ]
    assert remaining_seconds == pytest.approx([3600] * 3, abs=120)
