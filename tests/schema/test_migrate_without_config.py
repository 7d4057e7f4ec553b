"""Migration without a bellwire.toml changes only the schema."""

from bellwire.config.builtin_types import BUILTIN_TYPES
from bellwire.db.engine import create_database_engine
from bellwire.schema.migrate import migrate_database
from bellwire_emulators.stack import run_stack
from bellwire_emulators.testing import Bellwire

CONFIG = {
    "types": {"message": {"push": {"body": "Open the app"}}, "paid": {"title": "Paid"}},
    "jobs": {"refresh": {"url": "https://app.example/refresh"}},
}
STORED = (
    "select name, spec from bellwire.types union all select name, spec from bellwire.job_endpoints order by 1"
)


def test_migrate_without_config_keeps_types_and_jobs(db):
    db.configure(**CONFIG)
    stored = db.sql(STORED)
    assert migrate_database(db.engine, None) == []
    assert db.sql(STORED) == stored


def test_migrate_without_config_installs_builtin_types(empty_database_url):
    engine = create_database_engine(empty_database_url)
    assert migrate_database(engine, None)[1:] == [f"Added type {name}" for name in BUILTIN_TYPES]
    engine.dispose()


def test_stack_and_client_without_config_keep_types_and_jobs(empty_database_url, tmp_path):
    config = tmp_path / "app.toml"
    config.write_text('types.message.push.body = "Open the app"\njobs.refresh.url = "https://app.example/r"')
    with run_stack(tmp_path, config, database_url=empty_database_url) as stack, Bellwire(stack) as client:
        stored = client.sql(STORED)
    config.write_text("")
    with run_stack(tmp_path, database_url=empty_database_url) as stack:
        with Bellwire(stack) as client:
            assert client.migrate(config) == ["Updated type message", "Removed job refresh"]
        with Bellwire(stack) as client:
            assert client.sql(STORED) == stored
