"""Drain rate on a database with many old and future rows, compared with a fresh database.

Runs alternate between two Postgres servers, and FCM responds immediately. The old rows are spread over the
last six days and over all users, including the notified ones, and 90% are marked as seen.
"""

from concurrent.futures import ThreadPoolExecutor

from benchmarks.harness import workers
from benchmarks.harness.database import DATA_SQL, Database, create_database
from benchmarks.harness.drains import compare_with_fresh, run_interleaved_drains
from benchmarks.harness.fcm import run_nginx_fcm
from benchmarks.report import Options, Table, log_progress

# Row n is already sent if n <= :old_count. Otherwise it is pending and due within the next six days.
ROWS_SQL = """generate_series(1, cast(:total_count as integer)) n, lateral (
    select n <= :old_count as past,
           now() + interval '6 days' * (cast(n as float8) / :old_count - 1)
                 + case when n <= :old_count then interval '0' else interval '1 day' end as at) timing"""

INSERT_NOTIFICATIONS_SQL = f"""
    insert into bellwire.notifications (
        id, created_at, due_at, seen_at, in_inbox, user_id, type, dedupe, data)
    overriding system value
    select n, least(at, now()), at, case when past and mod(n / :user_count + n, 10) > 0 then at end, true,
           'user-' || mod(n, :user_count), 'import_ready', decode(md5(cast(n as text)), 'hex'), {DATA_SQL}
    from {ROWS_SQL}"""

INSERT_DELIVERIES_SQL = f"""
    insert into bellwire.deliveries (
        notification_id, queue, next_attempt_at, status, attempts, first_attempt_at, finished_at, outcomes)
    select n, 'push.normal', at, cast(case when past then 'sent' else 'pending' end as bellwire.status),
           cast(past as integer), case when past then at end, case when past then at end,
           case when past then jsonb_build_object(mod(n, :user_count) + 1, 'sent') end
    from {ROWS_SQL}"""

LIST_INDEXES_SQL = """select json_object_agg(cast(indexrelid as regclass), pg_get_indexdef(indexrelid))
    from pg_index where indrelid = cast(:table as regclass) and not indisprimary"""


def run_scenario(options: Options) -> Table:
    old_count = options.select_size(5_000_000, quick=20_000)
    future_count = options.select_size(1_000_000, quick=4_000)
    user_count = options.select_size(200_000, quick=1_000)
    push_count = options.select_size(20_000, quick=1_000)
    with create_database() as fresh, create_database() as aged, run_nginx_fcm(0) as fcm:
        fresh.add_users(push_count)
        _load_history(aged, user_count, old_count, future_count)
        for database in (fresh, aged):
            database.vacuum_and_checkpoint()
        with workers.run_bellwire(aged, fcm) as aged_worker, workers.run_bellwire(fresh, fcm) as fresh_worker:
            results = run_interleaved_drains(
                {aged_worker: push_count, fresh_worker: push_count}, fcm, options.run_count, vacuum=False
            )
        if (pending_count := aged.count_deliveries("pending")) != future_count:
            raise RuntimeError(f"Expected {future_count:,} pending future rows, found {pending_count:,}")
    return Table(
        compare_with_fresh(options, f"{old_count:,} old rows and {future_count:,} future rows", *results),
        f"The rows belong to {user_count:,} users. They are bulk-loaded, so there is no bloat: see `steady`.",
    )


def _load_history(database: Database, user_count: int, old_count: int, future_count: int) -> None:
    def load_table(table: str, insert_sql: str) -> None:
        indexes = database.execute_sql(LIST_INDEXES_SQL, table=table)
        # Rebuilding the indexes after the load is several times faster than maintaining them.
        database.execute_sql(f"drop index {', '.join(indexes)}")
        database.execute_sql(
            insert_sql, old_count=old_count, total_count=old_count + future_count, user_count=user_count
        )
        for definition in indexes.values():
            database.execute_sql(definition)
        log_progress(f"{table} is loaded")

    with ThreadPoolExecutor(2) as executor:
        notifications_future = executor.submit(load_table, "bellwire.notifications", INSERT_NOTIFICATIONS_SQL)
        load_table("bellwire.deliveries", INSERT_DELIVERIES_SQL)
        database.add_users(user_count)
        notifications_future.result()
    database.execute_sql(
        "select setval('bellwire.notifications_id_seq', :last_id)", last_id=old_count + future_count
    )
