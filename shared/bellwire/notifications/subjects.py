"""The subjects that Bellwire reserves for its own notifications. The SQL routines use the same values."""

import re

from bellwire.common.pagination import ROW_ID

RESERVED_PREFIX = "bellwire:"
DIGEST_SUBJECT = f"{RESERVED_PREFIX}digest"
BADGE_SUBJECT = f"{RESERVED_PREFIX}badge"
JOB_SUBJECT_PREFIX = f"{RESERVED_PREFIX}job:"

_ENTRY_SUBJECT = re.compile(f"{RESERVED_PREFIX}entry:({ROW_ID.pattern})")


def is_reserved_subject(subject: str) -> bool:
    return subject.startswith(RESERVED_PREFIX)


def parse_entry_subject(subject: str | None) -> str | None:
    """Return the entry id in a subject made by bellwire.build_entry_subject(), or None for any other."""
    match = _ENTRY_SUBJECT.fullmatch(subject or "")
    return match[1] if match else None
