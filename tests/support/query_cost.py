"""Read limits per statement, from Postgres's statistics counters, which include functions and views.

The row count misses a full index scan, which returns only matching rows. So the blocks fetched from each
index are also limited, to those that its lookups and writes need. The index must have about 25 blocks.
"""

from contextlib import contextmanager

from sqlalchemy import event

BATCH_SIZE = 10
MAX_ROWS_READ = 15 * BATCH_SIZE  # Each row of a batch takes several lookups.
BLOCKS_PER_LOOKUP = 3  # The root, a leaf and the next leaf.
MAX_EXCESS_BLOCKS = 12  # For the planner's probes and for page splits.

ROWS_READ_SQL = """select sum(pg_stat_get_xact_tuples_returned(oid)) from pg_class
                 where relnamespace = cast('bellwire' as regnamespace)"""
INDEX_BLOCKS_SQL = """
    select relname, pg_stat_get_xact_blocks_fetched(oid),
           pg_stat_get_xact_numscans(oid) + pg_stat_get_xact_tuples_inserted(indrelid)
           + pg_stat_get_xact_tuples_updated(indrelid) - pg_stat_get_xact_tuples_hot_updated(indrelid)
    from pg_index join pg_class on oid = indexrelid where relnamespace = cast('bellwire' as regnamespace)"""


def read_counters(connection):
    """Return the transaction's rows read, and each index's blocks in excess of its lookups and writes."""
    cursor = connection.connection.cursor()
    [[rows]] = cursor.execute(ROWS_READ_SQL).fetchall()
    indexes = cursor.execute(INDEX_BLOCKS_SQL).fetchall()
    return int(rows), {name: blocks - BLOCKS_PER_LOOKUP * lookups for name, blocks, lookups in indexes}


@contextmanager
def assert_bounded_reads(engine, max_rows=MAX_ROWS_READ):
    rows, blocks = [], []

    def save_counters(connection, statement, *_):
        # String statements set up the transaction, and fail if a query precedes them.
        connection.info["read_counters"] = None if isinstance(statement, str) else read_counters(connection)

    def record_difference(connection, statement, *_):
        if not isinstance(statement, str):
            (rows_before, blocks_before), (rows_after, blocks_after) = (
                connection.info["read_counters"],
                read_counters(connection),
            )
            rows.append((rows_after - rows_before, str(statement)))
            blocks.extend(
                (blocks_after[name] - blocks_before[name], name, str(statement)) for name in blocks_after
            )

    listeners = {"before_execute": save_counters, "after_execute": record_difference}
    for name, listener in listeners.items():
        event.listen(engine, name, listener)
    try:
        yield
    finally:
        for name, listener in listeners.items():
            event.remove(engine, name, listener)
    row_count, statement = max(rows)
    assert 0 < row_count <= max_rows, f"{row_count} rows were read by {statement}"
    block_count, index, statement = max(blocks)
    assert block_count <= MAX_EXCESS_BLOCKS, (
        f"{block_count} excess blocks of {index} were read by {statement}"
    )


def get_max_node_rows(plan):
    """Return the most rows that one node of `plan` returned or rejected, over all its loops."""
    rejected_count = plan.get("Rows Removed by Filter", 0) + plan.get("Rows Removed by Join Filter", 0)
    row_count = (plan["Actual Rows"] + rejected_count) * plan["Actual Loops"]
    return max([row_count, *map(get_max_node_rows, plan.get("Plans", []))])


@contextmanager
def assert_bounded_plan_nodes(engine, max_rows):
    """Limit the rows of each plan node. The counters miss a quadratic join between a statement's own CTEs."""
    rows = []

    def explain_statement(connection, _cursor, statement, parameters, context, _is_many):
        if context.compiled is not None:
            cursor = connection.connection.cursor()
            cursor.execute("savepoint explained")
            cursor.execute(f"explain (analyze, timing off, format json) {statement}", parameters)
            [[[explained]]] = cursor.fetchall()
            cursor.execute("rollback to explained")
            rows.append((get_max_node_rows(explained["Plan"]), statement))

    event.listen(engine, "before_cursor_execute", explain_statement)
    try:
        yield
    finally:
        event.remove(engine, "before_cursor_execute", explain_statement)
    row_count, statement = max(rows)
    assert 0 < row_count <= max_rows, f"one plan node handled {row_count} rows in {statement}"
