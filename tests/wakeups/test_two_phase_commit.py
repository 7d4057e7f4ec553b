"""A transaction that has run NOTIFY cannot be prepared."""

from concurrent.futures import ThreadPoolExecutor

from sqlalchemy import text
from tests.support.fakes import RecordingTransport

from bellwire.config.loader import Config
from bellwire.config.settings import Settings
from bellwire.db.engine import create_database_engine
from bellwire.schema.migrate import migrate_database
from bellwire.wakeups.relay import run_relay
from bellwire.wakeups.scheduler import WakeupScheduler
from bellwire_emulators.postgres import run_embedded_postgres
from bellwire_emulators.testing import until


def test_notify_can_be_prepared_beside_an_inactive_relay_which_then_sees_the_commit(tmp_path):
    with run_embedded_postgres(tmp_path / "postgres") as url:
        engine = create_database_engine(url)
        with engine.connect().execution_options(isolation_level="AUTOCOMMIT") as db:
            db.execute(text("alter system set max_prepared_transactions = 2"))
        engine.dispose()

    with run_embedded_postgres(tmp_path / "postgres") as url, ThreadPoolExecutor() as executor:
        engine, transport = create_database_engine(url), RecordingTransport()
        migrate_database(engine, Config())

        def start_relay():
            return executor.submit(
                run_relay, Settings(database_url=url), WakeupScheduler(engine, transport), 2
            )

        def notify_in_two_phases(ending):
            with engine.connect().execution_options(isolation_level="AUTOCOMMIT") as db:
                db.exec_driver_sql(
                    "begin; select bellwire.notify('ana', 'message'); prepare transaction 'one'"
                )
                db.exec_driver_sql(f"{ending} prepared 'one'")

        relay = start_relay()
        until(lambda: notify_in_two_phases("rollback") or relay.done())
        assert transport.wakeups == []
        notify_in_two_phases("commit")
        start_relay().result()
        assert transport.wakeups == [("push.normal", None)]
        engine.dispose()
