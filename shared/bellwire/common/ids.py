"""Validation of user and workspace ids. The SQL function `get_user_id_error` enforces the same rule."""

import re

from bellwire.common.validation import check_text

MAX_ID_LENGTH = 255
_CONTROL_CHARACTER = re.compile(r"[\x01-\x08\x0a-\x1f\x7f]")  # An HTTP header cannot contain these.


def validate_id(value: str) -> str:
    """Return `value` unchanged, or raise ValueError.

    An id is opaque: trimming it or changing its case could identify another user.
    """
    if not value.strip():
        raise ValueError("is empty; provide an id")
    if match := _CONTROL_CHARACTER.search(validate_stored_id(value)):
        raise ValueError(f"contains a line break or control character (U+{ord(match[0]):04X}); remove it")
    return value


def validate_stored_id(value: str) -> str:
    """Validate `value` for erasure, which also accepts the ids that schema revision 0001 allowed."""
    if not value:
        raise ValueError("is empty; provide an id")
    if len(value) > MAX_ID_LENGTH:
        raise ValueError(f"has {len(value):,} characters; the limit is {MAX_ID_LENGTH}")
    if value != value.strip(" \t\r\n"):  # An HTTP header would strip these characters.
        raise ValueError("begins or ends with white space; remove it")
    return check_text(value)
