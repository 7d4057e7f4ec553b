"""The SQLAlchemy engine and its per-transaction settings."""

import os
from typing import Any

from sqlalchemy import Connection, Engine, create_engine, event
from sqlalchemy.exc import DisconnectionError

from bellwire.db.cloud_sql import connect_cloud_sql, find_unmounted_instance
from bellwire.db.driver import (
    configure_connection,
    is_connection_alive,
    open_connection,
    suppress_implicit_begin,
)
from bellwire.db.errors import DATABASE_ERRORS, format_database_error
from bellwire.db.tls import TlsConfig, build_tls_config
from bellwire.db.url import parse_database_url
from bellwire.errors import BellwireError

# These override the defaults of the server, the database and the role.
CONNECTION_SETTINGS = {
    # The text formats that pg8000 reads and writes.
    "array_nulls": "on",
    "bytea_output": "hex",
    "client_encoding": "UTF8",
    "datestyle": "ISO, MDY",
    "extra_float_digits": "1",
    "intervalstyle": "postgres",
    # The meaning of a query. A search path that omits pg_catalog searches it first.
    "search_path": "public",
    "standard_conforming_strings": "on",
    "timezone": "UTC",
    # Releases the row locks of a suspended process.
    "idle_in_transaction_session_timeout": "15s",
    # Every query is written for an index, and a queue table's statistics are always stale.
    "enable_bitmapscan": "off",
    "enable_seqscan": "off",
    "jit": "off",
}
# Set per transaction, because a pooler may assign the session to another client afterwards.
TRANSACTION_SETUP = "begin isolation level read committed" + "".join(
    f";set local {name}='{value}'" for name, value in CONNECTION_SETTINGS.items()
)
SESSION_SETUP = "set default_transaction_isolation='read committed'" + "".join(
    f";set {name}='{value}'" for name, value in CONNECTION_SETTINGS.items()
)


def create_database_engine(
    url: str, pool_size: int = 4, timeout: float | None = 30, local: bool = False
) -> Engine:
    """Create an engine that connects lazily and opens at most `pool_size` connections.

    `timeout` is the socket timeout in seconds. If `local` is true or BELLWIRE_EMULATOR_URL is set,
    the engine never uses the Cloud SQL connector, which calls Google APIs.
    """
    engine_url, parameters = parse_database_url(url)
    tls_config = build_tls_config(engine_url.host or "", parameters)
    # SQLAlchemy's first queries precede any transaction set-up, and pg8000 lacks some encodings.
    startup_params = {"client_encoding": "UTF8"}
    if "options" in parameters:
        startup_params["options"] = parameters["options"]
    is_local = local or bool(os.environ.get("BELLWIRE_EMULATOR_URL"))
    engine = create_engine(
        engine_url,
        pool_size=pool_size,
        max_overflow=0,
        pool_recycle=300,  # Cloud Run silently drops a connection that has been idle for ten minutes.
        pool_use_lifo=True,
        hide_parameters=True,
        connect_args={"application_name": "bellwire", "timeout": timeout, "startup_params": startup_params},
    )
    event.listen(
        engine,
        "do_connect",
        lambda _dialect, _record, _args, arguments: _connect_database(arguments, tls_config, is_local),
    )
    event.listen(engine, "connect", lambda connection, _record: configure_connection(connection))
    event.listen(engine, "checkout", _discard_closed_connection)
    event.listen(engine, "begin", _begin_transaction)
    return engine


def check_connection(engine: Engine) -> None:
    """Raise `BellwireError` with the address and the cause if `engine` cannot connect."""
    try:
        engine.connect().close()
    except DATABASE_ERRORS as error:
        url, cause = engine.url, format_database_error(error)
        raise BellwireError(
            f"Cannot reach database {url.database} at {url.host}:{url.port or 5432}: {cause}"
        ) from None


def configure_session(db: Connection) -> None:
    """Apply `CONNECTION_SETTINGS` to an autocommit connection that is not behind a transaction pooler."""
    db.exec_driver_sql(SESSION_SETUP)


def _connect_database(arguments: dict[str, Any], tls_config: TlsConfig, is_local: bool) -> Any:
    if instance := find_unmounted_instance(arguments.get("unix_sock")):
        if is_local:
            raise ConnectionError("the Cloud SQL socket is not mounted, and a local run never calls Google")
        return connect_cloud_sql(instance, arguments)
    return open_connection(arguments, tls_config)


def _discard_closed_connection(driver_connection: Any, _record: object, _proxy: object) -> None:
    if not is_connection_alive(driver_connection):
        raise DisconnectionError


def _begin_transaction(db: Connection) -> None:
    if db.get_execution_options().get("isolation_level") != "AUTOCOMMIT":
        with suppress_implicit_begin(db.connection.driver_connection):
            db.exec_driver_sql(TRANSACTION_SETUP)
