"""Log output of the functions."""

import json
import logging

from bellwire.common.logging import JsonFormatter


def test_function_logs_are_json_without_tokens_or_user_text(bellwire):
    bellwire.register("u", "secret-token")
    bellwire.fail("INVALID_ARGUMENT")
    bellwire.sql("""select bellwire.notify('u', 'message', '{"title": "secret text"}')""")
    bellwire.settle()
    bellwire.settle()  # The second tick counts the dead letter.
    bellwire.api("u").delete("/v1/push/devices/secret-token")
    logs = "".join(bellwire.stack.get_log_path(name).read_text() for name in bellwire.stack.urls)
    entries = [json.loads(line) for line in logs.splitlines() if line.startswith("{")]
    assert "secret" not in logs
    assert any(entry["severity"] == "ERROR" and entry.get("failed") for entry in entries)
    last_tick = [entry for entry in entries if entry["message"] == "Tick"][-1]
    assert (last_tick["backlog_seconds"], last_tick["dead_letters"]) == (0, 1)


def test_exception_log_has_location_and_type_but_no_message():
    text = "a user's text"
    try:
        raise KeyError(text)
    except KeyError as error:
        record = logging.makeLogRecord({"msg": "Failed", "exc_info": (KeyError, error, None)})
    line = JsonFormatter().format(record)
    assert json.loads(line)["stack_trace"].endswith("KeyError")
    assert "test_logs.py" in line
    assert text not in line
