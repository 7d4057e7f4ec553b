"""FCM's validation of send requests."""

import re
from typing import Any

from pydantic import ValidationError
from pydantic.alias_generators import to_snake
from pydantic_core import ErrorDetails, from_json

from bellwire_emulators.fcm.errors import (
    ERROR_RESPONSES,
    MessageRejectedError,
    build_error_response,
    build_parse_error,
    build_size_error,
    build_token_error,
    build_validation_error,
)
from bellwire_emulators.fcm.schema import Android, Apns, Message, SendRequest, Webpush

TARGET_FIELDS = ("token", "fid", "topic", "condition")
MAX_DEVICE_MESSAGE_BYTES = 4096
MAX_TOPIC_MESSAGE_BYTES = 2048
MAX_COLLAPSE_ID_BYTES = 64
MAX_TTL_SECONDS = 2_419_200

# More permissive than real tokens, so that tests can use readable device tokens.
_TOKEN_PATTERN = re.compile(r"[!-~]{1,4096}")
_HTTPS_URL_PATTERN = re.compile(r"https://[^\s/?#]+\S*")
_TOPIC_PATTERN = re.compile(r"[\w.~%-]+", re.ASCII)
_CONDITION_TERM = rf"[\s(!]*'{_TOPIC_PATTERN.pattern}' in topics[\s)]*"
_CONDITION_PATTERN = re.compile(rf"{_CONDITION_TERM}((&&|\|\|){_CONDITION_TERM}){{0,4}}", re.ASCII)


def parse_request(body: bytes) -> tuple[SendRequest, dict[str, Any]]:
    """Return the parsed request, and its `message` with the original field names."""
    try:
        raw_json = from_json(body, allow_inf_nan=False)
    except ValueError as error:
        raise MessageRejectedError(
            build_error_response(400, f"Invalid JSON payload received. {error}")
        ) from None
    try:
        return SendRequest.model_validate(raw_json), raw_json.get("message", {})
    except ValidationError as error:
        raise _translate_schema_error(error.errors()[0], raw_json) from None


def validate_message(message: Message, raw_json: dict[str, Any]) -> None:
    _validate_target(message)
    _validate_data("message.data", message.data)
    if message.android:
        if message.android_v2 is not None:
            raise MessageRejectedError(
                build_validation_error("message.android_v2", "Set android or android_v2, not both.")
            )
        _validate_android(message.android)
    if message.apns:
        _validate_apns(message.apns)
    if message.webpush:
        _validate_webpush(message.webpush)
    # Sources disagree on which fields count toward the size limit. Count all of them, the strictest rule.
    max_bytes = MAX_DEVICE_MESSAGE_BYTES if message.token or message.fid else MAX_TOPIC_MESSAGE_BYTES
    if sum(_count_bytes(value) for name, value in raw_json.items() if name not in TARGET_FIELDS) > max_bytes:
        raise MessageRejectedError(build_size_error(max_bytes))


def _translate_schema_error(error_details: ErrorDetails, raw_json: Any) -> MessageRejectedError:
    *parents, field_name = map(str, error_details["loc"] or ("",))
    parent = ".".join(map(to_snake, parents))
    if error_details["type"] == "extra_forbidden":
        description = (
            f"Invalid JSON payload received. Unknown name {field_name!r} at '{parent}': Cannot find field."
        )
        return MessageRejectedError(build_parse_error(parent, description))
    if parents and parents[-1] in ("data", "headers"):
        # Protocol Buffers encode a map as a list of entries, so errors identify an entry by index.
        for name in parents:
            raw_json = raw_json[name]
        field, type_suffix = f"{parent}[{list(raw_json).index(field_name)}].value", " (TYPE_STRING)"
    else:
        field, type_suffix = f"{parent}.{to_snake(field_name)}".lstrip("."), ""
    return MessageRejectedError(
        build_parse_error(field, f"Invalid value at '{field}'{type_suffix}, {error_details['input']!r}")
    )


def _validate_target(message: Message) -> None:
    targets = [name for name in TARGET_FIELDS if getattr(message, name)]
    if not targets:
        raise MessageRejectedError(ERROR_RESPONSES["NO_TARGET"])
    if len(targets) > 1:
        description = (
            f"Invalid value at 'message' (oneof), 'target' is already set. Cannot set '{targets[1]}'"
        )
        raise MessageRejectedError(build_parse_error("message", description))
    device_token = message.token or message.fid
    if device_token and not _TOKEN_PATTERN.fullmatch(device_token):
        raise MessageRejectedError(build_token_error(f"message.{targets[0]}"))
    if message.topic and not _TOPIC_PATTERN.fullmatch(message.topic):
        raise MessageRejectedError(build_validation_error("message.topic", "Invalid topic name."))
    if message.condition and not _CONDITION_PATTERN.fullmatch(message.condition):
        raise MessageRejectedError(ERROR_RESPONSES["INVALID_CONDITION"])


def _validate_data(field: str, data: dict[str, str] | None) -> None:
    for key in data or ():
        if key in ("from", "message_type", "gcm") or key.startswith(("google", "gcm.")):
            raise MessageRejectedError(build_validation_error(field, f"Invalid data payload key: {key}"))


def _validate_android(android: Android) -> None:
    _validate_data("message.android.data", android.data)
    if android.ttl and not 0 <= float(android.ttl[:-1]) <= MAX_TTL_SECONDS:
        description = f"TTL must be between 0 and {MAX_TTL_SECONDS} seconds."
        raise MessageRejectedError(build_validation_error("message.android.ttl", description))


def _validate_apns(apns: Apns) -> None:
    headers = _lowercase_keys(apns.headers)
    if len(headers.get("apns-collapse-id", "").encode()) > MAX_COLLAPSE_ID_BYTES:
        description = f"apns-collapse-id must not exceed {MAX_COLLAPSE_ID_BYTES} bytes."
        raise MessageRejectedError(
            build_validation_error("message.apns.headers.apns-collapse-id", description)
        )
    if not headers.get("apns-expiration", "0").isdecimal():
        description = "apns-expiration must be a UNIX time in seconds."
        raise MessageRejectedError(
            build_validation_error("message.apns.headers.apns-expiration", description)
        )
    if headers.get("apns-priority", "10") not in ("1", "5", "10"):
        raise MessageRejectedError(
            build_validation_error("message.apns.headers.apns-priority", "apns-priority must be 1, 5 or 10.")
        )


def _validate_webpush(webpush: Webpush) -> None:
    _validate_data("message.webpush.data", webpush.data)
    if not _lowercase_keys(webpush.headers).get("ttl", "0").isdecimal():
        raise MessageRejectedError(ERROR_RESPONSES["INVALID_WEB_TTL"])
    link = webpush.fcm_options and webpush.fcm_options.link
    if link and not _HTTPS_URL_PATTERN.fullmatch(link):
        raise MessageRejectedError(
            build_validation_error("message.webpush.fcm_options.link", "The link must be an HTTPS URL.")
        )


def _lowercase_keys(headers: dict[str, str] | None) -> dict[str, str]:
    return {name.lower(): value for name, value in (headers or {}).items()}


def _count_bytes(value: Any) -> int:
    """Return the total size of the keys and values in `value`, in UTF-8 bytes."""
    if isinstance(value, dict):
        return sum([len(key.encode()) + _count_bytes(item) for key, item in value.items()])
    if isinstance(value, list):
        return sum(map(_count_bytes, value))
    return 0 if value is None else len(str(value).encode())
