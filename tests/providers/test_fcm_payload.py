import json
import time

import pytest
from firebase_admin import messaging as sdk
from hypothesis import given
from hypothesis import strategies as st
from tests.support.fakes import make_delivery

from bellwire.channels.base import PermanentDeliveryError
from bellwire.channels.push import BadgeUpdate, PushChannel, PushNotification
from bellwire.config.notification_types import PushOptions
from bellwire.providers.fcm.payload import WebOptions, build_payload, encode_message

TYPE_CONFIG = {
    "title": "{{ title }}",
    "body": "{{ body }}",
    "link": "{{ link }}",
    "push": {"data": ["extra"]},
}
FAMILY_EMOJI = "👨‍👩‍👧‍👦"


def encode_push(data, type_config=TYPE_CONFIG, **fields):
    return encode_message(PushChannel().render_message(make_delivery(type_config, data, **fields)))


DATA = st.dictionaries(st.text(), st.text(), min_size=1)
TTL = st.none() | st.integers(0, 2_419_200)
LABEL = st.none() | st.text("abc._", min_size=1, max_size=20)


def get_expiry_headers(payload, ttl):
    """Check the APNs expiration in `payload` against `ttl`, and return the APNs and Web Push headers."""
    if ttl is None:
        return {}, None
    expiration = payload["apns"]["headers"]["apns-expiration"]
    assert int(expiration) == pytest.approx(time.time() + ttl, abs=60)
    return {"apns-expiration": expiration}, {"TTL": str(ttl)}


@given(
    st.text(min_size=1),
    st.text(min_size=1),
    DATA,
    st.booleans(),
    TTL,
    st.none() | st.integers(0, 99_999),
    st.builds(PushOptions, category=LABEL, sound=LABEL, android_channel=LABEL),
    st.sampled_from([None, "https://example.com/a.png"]),
)
def test_notification_payload_matches_sdk(title, body, data, bulk, ttl, badge, options, image):
    priority = "bulk" if bulk else "normal"
    message = PushNotification(title, body, data, image, "tag", priority, ttl, badge, options)
    payload = build_payload(message, WebOptions("https://example.com/a", renotify=True))
    apns, web = get_expiry_headers(payload, ttl)
    aps = sdk.Aps(
        badge=badge, sound=options.sound or "default", category=options.category, mutable_content=bool(image)
    )
    sdk_message = sdk.Message(
        fid="device",
        notification=sdk.Notification(title, body, image),
        data=data,
        android=sdk.AndroidConfig(
            priority="normal" if bulk else "high",
            ttl=ttl,
            notification=sdk.AndroidNotification(
                tag="tag", sound=options.sound, channel_id=options.android_channel
            ),
        ),
        apns=sdk.APNSConfig(
            {"apns-collapse-id": "tag", "apns-priority": "5" if bulk else "10", **apns}, sdk.APNSPayload(aps)
        ),
        webpush=sdk.WebpushConfig(
            headers=web,
            notification=sdk.WebpushNotification(tag="tag", renotify=True),
            fcm_options=sdk.WebpushFCMOptions("https://example.com/a"),
        ),
    )
    assert json.loads(str(sdk_message)) == {"fid": "device", **payload}


@given(DATA, st.booleans(), TTL)
def test_data_only_payload_matches_sdk(data, urgent, ttl):
    payload = build_payload(
        PushNotification(
            "", "", data, None, "", "urgent" if urgent else "normal", ttl, None, PushOptions(data_only=True)
        )
    )
    apns, web = get_expiry_headers(payload, ttl)
    sdk_message = sdk.Message(
        fid="device",
        data=data,
        android=sdk.AndroidConfig(priority="high" if urgent else "normal", ttl=ttl),
        apns=sdk.APNSConfig(
            {"apns-push-type": "background", "apns-priority": "5", **apns},
            sdk.APNSPayload(sdk.Aps(content_available=True)),
        ),
        webpush=web and sdk.WebpushConfig(headers=web),
    )
    assert json.loads(str(sdk_message)) == {"fid": "device", **payload}


@pytest.mark.parametrize("count", [0, 7])
def test_badge_payload_matches_sdk(count):
    headers = {"apns-push-type": "alert", "apns-priority": "5", "apns-expiration": "0"}
    sdk_message = sdk.Message(
        fid="device", apns=sdk.APNSConfig(headers, sdk.APNSPayload(sdk.Aps(badge=count)))
    )
    assert json.loads(str(sdk_message)) == {"fid": "device", **build_payload(BadgeUpdate(count))}


@pytest.mark.parametrize(
    "image",
    [None, 3, "http://example.com/a", "/a.png", "https://", "https://a/b c", "https://a/" + "b" * 4000],
)
def test_invalid_image_url_is_omitted(image):
    type_config = {"title": "Hello", "push": {"image": "{{ image }}"}}
    assert encode_push({"image": image}, type_config) == encode_push({}, {"title": "Hello"})


def test_oversized_data_only_payload_raises_permanent_error():
    with pytest.raises(PermanentDeliveryError, match="do not fit"):
        encode_push({"a": "x" * 4000}, {"push": {"data_only": True, "data": ["a"]}})


@given(
    st.text('aé"\n語😀', min_size=1, max_size=8),
    st.integers(1, 2000),
    st.integers(1, 2000),
    st.integers(0, 3000),
)
def test_oversized_text_is_truncated_and_link_is_preserved(
    fragment, title_repeat_count, body_repeat_count, link_length
):
    title, body, link = (
        "T" + fragment * title_repeat_count + ".",
        "B" + fragment * body_repeat_count + ".",
        "/" + "x" * link_length,
    )
    encoded = encode_push({"title": title, "body": body, "link": link})
    message = json.loads(encoded)
    assert len(encoded) <= 3840
    assert message["data"]["link"] == link
    for name, original in [("title", title), ("body", body)]:
        actual = message["notification"][name]
        assert actual == original or (
            actual.endswith("…") and len(actual) > 1 and original.startswith(actual[:-1])
        )


def test_truncation_does_not_split_emoji():
    body = json.loads(encode_push({"title": "t", "body": FAMILY_EMOJI * 400}))["notification"]["body"]
    assert body.replace(FAMILY_EMOJI, "") == "…"


def test_oversized_link_raises_permanent_error():
    with pytest.raises(PermanentDeliveryError, match="no room"):
        encode_push({"title": "t", "link": "x" * 4000})


@pytest.mark.parametrize(
    ("value", "text"), [("a", "a"), (3, "3"), (True, "true"), ({"é": [1]}, '{"é": [1]}'), (2**70, str(2**70))]
)
def test_data_contains_only_listed_keys_as_strings(value, text):
    assert json.loads(encode_push({"extra": value, "secret": "s"}))["data"] == {
        "id": "7",
        "type": "t",
        "extra": text,
    }


def test_null_data_value_is_omitted():
    assert json.loads(encode_push({"extra": None}))["data"] == {"id": "7", "type": "t"}


def test_tag_derives_from_subject_or_id():
    def get_tag(**fields):
        return json.loads(encode_push({}, **fields))["android"]["notification"]["tag"]

    assert get_tag(id="1") == get_tag(id="1") != get_tag(id="2")
    assert get_tag(id="1", thread="ab") == get_tag(id="2", thread="ab")
