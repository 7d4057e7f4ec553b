"""The application clock. It is read from Postgres, so all processes agree and emulators can advance it."""

from datetime import UTC, datetime

from sqlalchemy import Connection, text


def get_database_time(db: Connection) -> datetime:
    instant: datetime = db.execute(text("select bellwire.now()")).scalar_one()
    return instant.astimezone(UTC)
