"""A database whose owner is not a superuser, as on a managed Postgres service."""

from contextlib import contextmanager
from types import SimpleNamespace
from uuid import uuid4

import pytest
from sqlalchemy import create_engine

from bellwire.db.engine import create_database_engine


@contextmanager
def connect_superuser(url):
    """Yield a function that executes SQL in autocommit mode."""
    engine = create_engine(create_database_engine(url).url, isolation_level="AUTOCOMMIT")
    with engine.connect() as db:
        yield db.exec_driver_sql
    engine.dispose()


@pytest.fixture(params=["Postgres 15", "Postgres 18"])
def hosted_database(request, examples, monkeypatch):
    """An empty database and an owner role with only the documented privileges."""
    monkeypatch.delenv("BELLWIRE_DATABASE_CA", raising=False)
    if request.param == "Postgres 15":
        server_url = request.getfixturevalue("debian").url
    else:
        server_url = request.getfixturevalue("postgres_url")
    name = f"test_{uuid4().hex}"
    superuser_url = f"{server_url.rpartition('/')[0]}/{name}"
    with connect_superuser(server_url) as execute:
        assert execute("show server_version").scalar().startswith(request.param[-2:])
        existing_roles = set(execute("select rolname from pg_roles").scalars())
        execute(f"create database {name}")
        execute(examples("docs/databases.md", "Roles")["sql"][0].replace("database app", f"database {name}"))
        url = f"postgres://bellwire_owner:choose-a-password@{superuser_url.rpartition('@')[2]}"
        engine = create_database_engine(url)
        with connect_superuser(superuser_url) as execute_as_superuser:
            yield SimpleNamespace(url=url, engine=engine, execute_as_superuser=execute_as_superuser)
        engine.dispose()
        execute(f"drop database {name} with (force)")
        for role in set(execute("select rolname from pg_roles").scalars()) - existing_roles:
            execute(f'drop role "{role}"')
