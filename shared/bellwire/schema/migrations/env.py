"""Alembic's hook: migrations run on the connection, and in the transaction, that `migrate` opened."""

from alembic import context

context.configure(
    connection=context.config.attributes["connection"],
    version_table="schema_version",
    version_table_schema="bellwire",
)
context.run_migrations()
