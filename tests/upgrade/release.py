"""A database as the release with revision 0001 left it, and its upgrade. See README.md."""

import json
import tomllib
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import create_engine, event, make_url

from bellwire.config.loader import Config
from bellwire.db.engine import create_database_engine
from bellwire.schema.migrate import migrate_database, run_revisions

RELEASE_DIRECTORY = Path(__file__).with_name("release_0001")
RECORDED = json.loads((RELEASE_DIRECTORY / "recorded.json").read_text(encoding="utf-8"))
DUMP_TIME = "2025-01-10 12:00:20Z"
# For tests that start no worker, and therefore call no webhook.
UNUSED_RECEIVER_URL = "https://receiver.invalid"

# These columns hold real time, which the movable clock does not affect.
RESET_REAL_TIMES = """
update bellwire.deliveries set lease_until = now() where lease_until is not null;
update bellwire.pace set spent_until = now();
update bellwire.last_tick set at = now()
"""
# The release's `migrate` did this after running the revision.
REVOKE_DEFAULT_PRIVILEGES = "revoke all on all routines in schema bellwire from public"


def read_release_file(name, receiver_url=UNUSED_RECEIVER_URL):
    return (RELEASE_DIRECTORY / name).read_text(encoding="utf-8").replace("RECEIVER_URL", receiver_url)


@contextmanager
def connect_as_app(url):
    """Yield a connection in autocommit mode, without the transaction settings of Bellwire's engine."""
    engine = create_engine(make_url(url).set(drivername="postgresql+pg8000"), isolation_level="AUTOCOMMIT")
    try:
        with engine.connect() as db:
            yield db
    finally:
        engine.dispose()


def load_release(url, receiver_url=UNUSED_RECEIVER_URL):
    """Fill the empty database at `url` with revision 0001, the release's data and the app's objects."""
    engine = create_database_engine(url)
    with engine.begin() as db:
        run_revisions(db, "0001")
        db.exec_driver_sql(REVOKE_DEFAULT_PRIVILEGES)
        db.exec_driver_sql(
            "delete from bellwire.types"
        )  # data.sql repeats the row that the revision inserts.
        db.exec_driver_sql(read_release_file("data.sql", receiver_url))
        db.exec_driver_sql(RESET_REAL_TIMES)
        db.exec_driver_sql(read_release_file("app.sql"))
    engine.dispose()


def upgrade_database(url, receiver_url=UNUSED_RECEIVER_URL, *, before_commit=None, **config):
    """Run `migrate` with the release's bellwire.toml plus `config`, and return its list of changes.

    `before_commit` is called while the migration still holds all its locks.
    """
    config |= tomllib.loads(read_release_file("bellwire.toml", receiver_url))
    engine = create_database_engine(url)
    if before_commit:
        event.listen(engine, "commit", lambda _: before_commit())
    try:
        return migrate_database(engine, Config.model_validate(config))
    finally:
        engine.dispose()


def set_clock_to_dump_time(url):
    """Add the marker table that `run_stack` requires. It also stores the offset of the movable clock."""
    with connect_as_app(url) as db:
        db.exec_driver_sql(
            "create table bellwire.emulated ("
            " only_row boolean primary key default true check (only_row),"
            " offset_seconds numeric not null default 0);"
            f"insert into bellwire.emulated values (true, extract(epoch from '{DUMP_TIME}' - now()))"
        )
