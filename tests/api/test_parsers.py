"""Property tests: each parser accepts or rejects any text, and accepted values round-trip."""

import re
from contextlib import suppress
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import TypeAdapter, ValidationError

from bellwire.common.locales import list_locale_fallbacks, normalize_locale
from bellwire.common.pagination import encode_cursor
from bellwire.errors import NotFoundError
from bellwire.users.preferences import TimeOfDay
from bellwire.users.unsubscribe_tokens import decrypt_token, encrypt_token
from bellwire_functions.api.fields import Instant
from bellwire_functions.api.pagination import PageQuery

SECRET = "s" * 32
BIGINTS = st.integers(-(2**63), 2**63 - 1)
CHARACTERS = st.characters() | st.sampled_from("\x00\ud800=+/ \n٣²K")
TIME_OF_DAY, INSTANT = TypeAdapter(TimeOfDay), TypeAdapter(Instant)

fuzz = settings(max_examples=300)


def combine_fragments(fragments):
    return st.lists(st.sampled_from(fragments.split("|")) | CHARACTERS, max_size=6).map("".join)


@st.composite
def mutate_text(draw, texts):
    """Replace up to two adjacent characters with up to two others."""
    text = draw(texts)
    index = draw(st.integers(0, len(text)))
    return (
        text[:index]
        + "".join(draw(st.lists(CHARACTERS, max_size=2)))
        + text[index + draw(st.integers(0, 2)) :]
    )


POSITIONS = st.tuples(st.datetimes(timezones=st.just(UTC)), BIGINTS)


@given(POSITIONS)
def test_cursor_round_trips(position):
    assert PageQuery(cursor=encode_cursor(position)).cursor == position


@fuzz
@given(mutate_text(POSITIONS.map(encode_cursor)) | st.from_regex(r"[A-Za-z0-9_-]{22}", fullmatch=True))
def test_arbitrary_cursor_is_parsed_or_rejected(cursor):
    with suppress(ValidationError):
        position = PageQuery(cursor=cursor).cursor
        assert encode_cursor(position)[:21] == cursor[:21].replace("+", "-").replace("/", "_")


def test_extreme_cursors_return_200(api):
    for instant in (datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC)):
        for row_id in (-(2**63), 2**63 - 1):
            cursor = encode_cursor((instant, row_id))
            for path in ("notifications", "schedule", "schedule/alerts", "ops/dead-letters"):
                response = api().get(f"/v1/{path}?cursor={cursor}", headers={"Bellwire-User": "alice"})
                assert response.status_code == 200


@fuzz
@given(st.text(), st.text(), st.data())
def test_unsubscribe_token_decrypts_only_unmodified_with_same_secret(user_id, type, data):
    token = encrypt_token(SECRET, user_id, type)
    assert decrypt_token(SECRET, token) == (user_id, type)
    other = data.draw((mutate_text(st.just(token)) | st.text(CHARACTERS)).filter(lambda text: text != token))
    for secret, text in ((SECRET, other), ("t" * 32, token), (None, token)):
        with pytest.raises(NotFoundError):
            decrypt_token(secret, text)


@fuzz
@given(
    combine_fragments("en|ZH|iw|-|_|-Hant|_tw|-419|-x|.UTF-8")
    | mutate_text(st.sampled_from(["zh-Hant-TW", "pt_br", "de"]))
)
def test_arbitrary_language_tag_is_normalized_or_rejected(text):
    try:
        tag = normalize_locale(text)
    except ValueError as error:
        assert "is not a language tag" in str(error)
    else:
        assert tag.isascii()
        assert normalize_locale(tag) == normalize_locale(tag.swapcase().replace("-", "_")) == tag
        assert (list_locale_fallbacks(tag)[0], list_locale_fallbacks(tag)[-1]) == (tag, tag.partition("-")[0])


@fuzz
@given(
    combine_fragments("0|7|12|24|99|:|:00|:60|.|pm|AM|noon|Z|+01|mon")
    | mutate_text(st.sampled_from(["22:00", "7:30 pm"]))
)
def test_arbitrary_time_of_day_is_normalized_or_rejected(text):
    with suppress(ValidationError):
        parsed = TIME_OF_DAY.validate_python(text)
        assert re.fullmatch("([01][0-9]|2[0-3]):[0-5][0-9]", parsed)
        assert TIME_OF_DAY.validate_python(parsed) == parsed


@given(st.times())
def test_time_of_day_parses_12_and_24_hour_formats(time):
    for text in (f"{time:%H:%M}", f" {time:%I:%M %p} "):
        assert TIME_OF_DAY.validate_python(text) == f"{time:%H:%M}"


@fuzz
@given(
    mutate_text(st.sampled_from(["2030-01-31T09:00:00.5Z", "2999-12-31 23:59-12:00", "20300131T0900 0100"]))
)
def test_arbitrary_instant_is_converted_to_utc_or_rejected(text):
    with suppress(ValidationError):
        assert INSTANT.validate_python(text).tzinfo is UTC
