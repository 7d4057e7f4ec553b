"""Confinement of path arguments to their roots. It is lexical only: the files are on the app's host."""

import posixpath
import re
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath

PlaceholderValues = Mapping[str, str | None]  # Keyed by placeholder name.

PLACEHOLDER = re.compile(r"\{(workspace|user_id)\}")
# A backslash is a separator on Windows, NUL ends a C string, and line breaks split commands and logs.
UNSAFE_CHARACTER = re.compile(r"[\\\x00-\x1f\x7f-\x9f\u2028\u2029]")


def normalize_path(text: str) -> str:
    """Return the absolute path without `.`, `..` or repeated slashes, or raise ValueError."""
    path = text.strip()
    if UNSAFE_CHARACTER.search(path):
        raise ValueError(f"{text!r} contains a backslash or a control character; use / as the separator")
    if not path.startswith("/"):
        raise ValueError(f"{text!r} is not an absolute path; begin it with /")
    # normpath keeps exactly two leading slashes.
    path = posixpath.normpath("/" + path.lstrip("/"))
    if path != path.rstrip():
        # If the handler strips whitespace, "/a/.. " becomes the parent of /a.
        raise ValueError(f"the last segment of {text!r} ends in a space")
    return path


def validate_root(text: str) -> str:
    """Normalize a root from bellwire.toml. Reject it if two owners could resolve to one directory."""
    if re.search("[{}]", PLACEHOLDER.sub("", text)):
        raise ValueError(f"{text!r} may contain no placeholder but {{workspace}} and {{user_id}}")
    for segment in text.strip().split("/"):
        if segment == "..":
            raise ValueError(f"write {text!r} without ..")
        if len(PLACEHOLDER.findall(segment)) > 1:
            raise ValueError(f"two users could share {segment!r}; put a / between the placeholders")
    return normalize_path(text)


def substitute_placeholders(template: str, placeholders: PlaceholderValues) -> str:
    """Replace each placeholder in `template`. Raise ValueError unless its value is one safe path segment."""

    def get_segment(match: re.Match[str]) -> str:
        value = placeholders[match[1]]
        if not value:
            raise ValueError(f"{template} needs a {match[1]}, and this entry has none")
        if value == "." or ".." in value or "/" in value or UNSAFE_CHARACTER.search(value):
            raise ValueError(f"the {match[1]} {value!r} is not a valid directory name in {template}")
        return value

    return PLACEHOLDER.sub(get_segment, template)


def validate_path_in_roots(text: str, roots: Sequence[str], placeholders: PlaceholderValues) -> str:
    """Return the normalized path if it is in one of `roots`, or raise ValueError."""
    path = normalize_path(text)
    resolved_roots, reasons = [], []
    for root in roots:
        try:
            resolved_roots.append(substitute_placeholders(root, placeholders))
        except ValueError as error:
            reasons.append(str(error))
    if any(PurePosixPath(path).is_relative_to(root) for root in resolved_roots):
        return path
    if resolved_roots:
        reasons.insert(0, f"{text!r} is outside {' and '.join(resolved_roots)}")
    raise ValueError("; ".join(reasons))
