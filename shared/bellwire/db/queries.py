"""Named queries, stored in a .sql file beside the module that runs them."""

import re
from pathlib import Path

from sqlalchemy import TextClause, text


def load_queries(module_file: str) -> dict[str, TextClause]:
    """Load the .sql file beside `module_file`. Each query starts with a `-- name: NAME` line."""
    source = Path(module_file).with_suffix(".sql").read_text(encoding="utf-8")
    _, *parts = re.split(r"^-- name: (\w+)$", source, flags=re.MULTILINE)
    return {
        name: text(re.sub(r"^\s*--.*$", "", body, flags=re.MULTILINE).strip())
        for name, body in zip(parts[::2], parts[1::2], strict=True)
    }
