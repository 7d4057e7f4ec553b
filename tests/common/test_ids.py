"""Agreement between the Python and SQL user id rules."""

from itertools import product

import pytest
from sqlalchemy import text

from bellwire.common.ids import MAX_ID_LENGTH, validate_id

AFFIXES = ["", " ", "\t", "\r", "\n", "\v", "\f", "\x1c", "\x85", "\u00a0", "\u2003"]
STEMS = ["a", "a b", *(letter * (MAX_ID_LENGTH + offset) for letter in "aé😀" for offset in (-1, 0, 1))]


def is_valid_id(value):
    try:
        return validate_id(value) == value
    except ValueError:
        return False


def test_validate_id_agrees_with_sql_function(engine):
    ids = ["".join(parts) for parts in product(AFFIXES, STEMS, AFFIXES)]
    ids += [value for code in range(1, 0x3100) for value in (chr(code), f"a{chr(code)}b")]
    query = "select id, bellwire.get_user_id_error(id) is null from unnest(cast(:ids as text[])) id"
    with engine.begin() as db:
        is_valid_in_sql = dict(db.execute(text(query), {"ids": ids}).all())
    assert set(is_valid_in_sql.values()) == {True, False}
    assert {value: is_valid_id(value) for value in ids} == is_valid_in_sql


@pytest.mark.parametrize("value", ["", "\u00a0", "a\x00", "\ud800"], ids=ascii)
def test_validate_id_rejects_blank_and_unstorable_ids(value):
    """`notify` ignores an empty id, and Postgres cannot receive the last two."""
    assert not is_valid_id(value)
