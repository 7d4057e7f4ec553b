"""The pytest fixture as an app uses it, and the examples in docs/local.md."""

import os
import re
import subprocess
import sys
import threading
from datetime import timedelta
from pathlib import Path

import pytest

from bellwire.errors import BellwireError
from bellwire_emulators.testing import Bellwire, until

DOCS_PATH = Path(__file__).parents[2] / "docs/local.md"
NOTIFY_QUERY = (
    """select bellwire.notify('ada', 'message', '{"title": "Hello"}') from generate_series(1, :n)"""
)

APP_TESTS = """
def test_app_notification_types_are_applied(bellwire):
    bellwire.register("ada")
    bellwire.sql("select bellwire.notify('ada', 'greeting')")
    assert bellwire.wait_for_pushes(1)[0].title == "Welcome"

def test_app_settings_are_applied(bellwire):
    bellwire.register("ada")
    bellwire.fail("INTERNAL")
    bellwire.sql("select bellwire.notify('ada', 'greeting')")
    bellwire.run(3)
    assert len(bellwire.pushes()) == 1

def test_deliberate_failure(bellwire):
    with bellwire.stack.get_log_path("deliver").open("a") as log:
        log.write(" ".join(["log", "marker"]))
    assert False
"""


def read_doc_examples(language):
    return re.findall(rf"```{language}\n(.*?)```", DOCS_PATH.read_text(), re.DOTALL)


def test_documented_tests_pass_in_standalone_app(tmp_path):
    tests, conftest = read_doc_examples("python")
    (tmp_path / "conftest.py").write_text(conftest)
    (tmp_path / "test_app.py").write_text(tests + APP_TESTS)
    (tmp_path / "bellwire.toml").write_text('[types.greeting]\ntitle = "Welcome"\n')
    command = [sys.executable, "-m", "pytest", "--basetemp=scratch"]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    assert "1 failed, 4 passed" in output, output
    assert re.search(r"Bellwire's deliver.log -+\n.*log marker", output), output


def test_documented_shell_example_sends_push(bellwire):
    stack = bellwire.stack
    env = {"PATH": os.environ["PATH"], "API": stack.api_url, "EMULATOR": stack.emulator_url}
    (script,) = read_doc_examples("sh")
    output = subprocess.check_output(["sh", "-ec", script], env={**env, "KEY": stack.service_key}, text=True)
    assert "adas-phone" in output
    assert [push.title for push in bellwire.pushes("adas-phone")] == ["Hello"]


def test_plugin_import_loads_no_heavy_modules():
    script = "import sys, bellwire_emulators.pytest_plugin; print(*sys.modules)"
    loaded_modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {"sqlalchemy", "httpx", "fastapi", "google.auth", "bellwire"}.isdisjoint(loaded_modules)


def test_reset_during_delivery_leaks_no_state(bellwire):
    bellwire.register("ada")
    bellwire.fail("UNREGISTERED", times=None, token="next-phone")
    bellwire.sql(NOTIFY_QUERY, n=1500)
    bellwire.wait_for_pushes(1)
    bellwire.reset()
    assert bellwire.sql("select 1 from bellwire.outbox union all select 1 from bellwire.devices") == []
    assert bellwire.api("ada").get("/v1/notifications").json() == []

    bellwire.register("ada", "next-phone")
    bellwire.sql(NOTIFY_QUERY, n=1)
    bellwire.settle()
    assert [push.token for push in bellwire.pushes()] == ["next-phone"]


def test_reset_with_conflicting_transaction_avoids_deadlock(bellwire):
    for user in ("first", "second"):
        bellwire.register(user)
    update_query = "update bellwire.devices set platform = 'ios' where user_id = '{}'"
    reset_thread = threading.Thread(target=bellwire.reset)
    with bellwire.engine.begin() as db:
        db.exec_driver_sql(update_query.format("second"))
        reset_thread.start()
        until(lambda: bellwire.sql("select 1 from pg_locks where not granted"))
        assert db.exec_driver_sql(update_query.format("first")).rowcount == 1
    reset_thread.join()
    assert bellwire.sql("select 1 from bellwire.devices") == []


def test_close_reverts_migrated_builtin_type(bellwire, tmp_path):
    (tmp_path / "other.toml").write_text('[types.message]\ntitle = "Changed"\n')
    bellwire.register("ada")
    with Bellwire(bellwire.stack) as other_client:
        other_client.migrate(tmp_path / "other.toml")
        other_client.sql(NOTIFY_QUERY, n=1)
        other_client.settle()
    bellwire.sql(NOTIFY_QUERY, n=1)
    assert [push.title for push in bellwire.wait_for_pushes(2)] == ["Changed", "Hello"]


def test_jump_advances_clock(bellwire):
    before = bellwire.now()
    bellwire.jump(7200)
    assert bellwire.now() - before >= timedelta(hours=2)


def test_client_errors_include_cause(bellwire):
    with pytest.raises(BellwireError, match="UNAVAILABLE"):
        bellwire.fail("NO_SUCH_ERROR")
    bellwire.sql(NOTIFY_QUERY, n=1)
    bellwire.settle()
    with pytest.raises(AssertionError, match=r"0 of 1 pushes.*skipped"):
        bellwire.wait_for_pushes(1, timeout=0)
