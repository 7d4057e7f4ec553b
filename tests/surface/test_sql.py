"""Snapshot of the public SQL functions and columns."""

from sqlalchemy import text
from tests.surface.snapshot import SNAPSHOT_DIRECTORY, assert_matches_snapshot

# grant_to() grants every security definer function, so each of those is public.
PUBLIC_FUNCTIONS = """
select format('function %s(%s) returns %s, %s, security %s',
    proname, pg_get_function_arguments(oid), pg_get_function_result(oid),
    case provolatile when 'v' then 'volatile' when 's' then 'stable' else 'immutable' end,
    case when prosecdef then 'definer' else 'invoker' end)
from pg_proc
where pronamespace = 'bellwire'::regnamespace and (prosecdef or proname in ('now', 'grant_to'))
"""
COLUMN_TYPES = """
select attname, format_type(atttypid, atttypmod) from pg_attribute
where attrelid = cast(:relation as regclass) and attnum > 0 and not attisdropped order by attnum
"""
# Tables may have further, internal columns. Every column of the view `outbox` is public.
DOCUMENTED_COLUMNS = {
    "devices": ["id", "user_id", "token", "platform", "is_fid", "last_seen_at"],
    "notifications": [
        "id",
        "user_id",
        "type",
        "subject",
        "data",
        "created_at",
        "due_at",
        "seen_at",
        "read_at",
    ],
}


def test_public_sql_matches_snapshot(engine):
    with engine.begin() as db:
        lines = sorted(db.scalars(text(PUBLIC_FUNCTIONS)))
        for relation in ("outbox", *DOCUMENTED_COLUMNS):
            types = dict(db.execute(text(COLUMN_TYPES), {"relation": f"bellwire.{relation}"}).all())
            for column in DOCUMENTED_COLUMNS.get(relation, types):
                lines.append(f"column {relation}.{column} {types.get(column, '(missing)')}")
    assert_matches_snapshot("\n".join(lines) + "\n", SNAPSHOT_DIRECTORY / "sql.txt")
