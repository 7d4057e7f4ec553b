"""Bellwire under a publication of all tables, as change-capture tools create."""

import pytest
from tests.support.connections import query_scalar
from tests.upgrade.release import load_release, upgrade_database

PUBLICATION_SQL = "create publication cdc for all tables"
# The last column is one that an update may assign.
TABLES_SQL = """
select relname,
       relreplident = 'f' or exists (
           select from pg_index
           where indrelid = c.oid and (relreplident = 'd' and indisprimary or indisreplident)),
       (select min(attname) from pg_attribute
        where attrelid = c.oid and attnum > 0 and not attisdropped and attgenerated = '' and attidentity = '')
from pg_class c where relnamespace = cast('bellwire' as regnamespace) and relkind = 'r'
"""


def test_every_table_has_replica_identity(db):
    has_identity = {table: has_identity for table, has_identity, _ in db.sql(TABLES_SQL)}
    assert "read_markers" in has_identity
    assert has_identity == dict.fromkeys(has_identity, True)


@pytest.mark.parametrize("options", ["", "with (publish_generated_columns = stored)"])
def test_every_published_table_accepts_updates_and_deletes(db, options):
    """Postgres 18 also rejects a replica identity that contains an unpublished generated column."""
    if options and int(db.value("show server_version_num")) < 180000:
        pytest.skip("publish_generated_columns needs Postgres 18")
    db.sql(f"{PUBLICATION_SQL} {options}")
    db.notify(subject="chat")
    db.sql("select bellwire.mark_read('u1', 'chat')")
    db.sql("select bellwire.forget_user('u1')")
    assert db.value("select count(*) from bellwire.read_markers") == 0
    for table, _, column in db.sql(TABLES_SQL):
        db.sql(f'update bellwire.{table} set "{column}" = "{column}"; delete from bellwire.{table}')


def test_upgrade_of_published_release_succeeds(empty_database_url):
    load_release(empty_database_url)
    query_scalar(empty_database_url, PUBLICATION_SQL)
    assert upgrade_database(empty_database_url)[0] == "Schema is now at version 0002"
