"""The `demo` and `dev` commands. Each test starts its own stack."""

import json
import re
import shutil
import signal
from unittest.mock import Mock

import httpx
import psutil
import pytest

from bellwire.errors import BellwireError
from bellwire_cli.demo import output, schedule, steps
from bellwire_cli.demo.example import TRIPS_DIRECTORY
from bellwire_emulators.testing import Push, until


def read_until(process, expected):
    """Return the output lines of `process`, up to the first that contains `expected`."""
    lines = []
    for line in process.stdout:
        lines.append(line.strip())
        if expected in line:
            return lines
    pytest.fail(f"The process exited without printing {expected!r}: {lines} {process.stderr.read()}")


def assert_stops_cleanly(process, signal_number):
    children = psutil.Process(process.pid).children(recursive=True)
    assert len(children) >= 5
    process.send_signal(signal_number)
    assert (process.wait(), process.stderr.read()) == (0, "")
    assert psutil.wait_procs(children, timeout=10)[1] == []


def test_dev_loads_config_serves_send_and_stops_on_sigterm(cli):
    shutil.copy(TRIPS_DIRECTORY / "bellwire.toml", cli.directory)
    secret = "whsec_" + "A" * 32
    dev = cli.start_process("dev", "--port", "0", BELLWIRE_WEBHOOK_SECRET=secret)
    first_address = read_until(dev, "http://")[-1].split()[-1]
    dev_json = cli.directory / ".bellwire" / "dev.json"
    stack = json.loads(dev_json.read_text())
    assert first_address == stack["emulator_url"]
    assert stack["webhook_secret"] == secret
    assert psutil.Process(stack["pids"]["deliver"]).environ()["BELLWIRE_WEBHOOK_SECRET"] == secret
    as_ana = {"Authorization": f"Bearer {stack['service_key']}", "Bellwire-User": "ana"}
    with httpx.Client(trust_env=False) as http:
        device = {"token": "anas-phone", "platform": "ios"}
        http.post(f"{stack['api_url']}/v1/push/devices", headers=as_ana, json=device).raise_for_status()
        cli.run_successfully("send", "ana", "import_ready", "--data", '{"trip_name": "Tokyo"}')
        [push] = until(lambda: http.get(f"{stack['emulator_url']}/fcm/messages").json())
    assert push["message"]["notification"]["title"] == "Tokyo — reel ready to review"

    assert_stops_cleanly(dev, signal.SIGTERM)
    assert not dev_json.exists()


def test_demo_prints_steps_and_working_commands_and_cleans_up(cli):
    demo = cli.start_process("demo")
    lines = read_until(demo, "/docs")
    pushes = ("/trips/1/imports/1/review", "UNAVAILABLE", "sent on attempt 2", "no new push")
    timed = ("ms after its time", "Fri 09:00", "1 reel queued", "Tokyo: 1 to review", "no model is called")
    for expected in pushes + timed:
        assert expected in "\n".join(lines)

    playground = re.search(r"http://\S+", "\n".join(lines))[0]
    assert "playground" in httpx.get(playground, trust_env=False).text
    state = httpx.get(f"{playground}/playground/state", trust_env=False).json()
    assert [bool(pushes) for pushes in state["pushes"].values()] == [True, True]

    send, timer, read = (line for line in lines if line.startswith("curl"))
    cli.run_shell(send)
    read_until(demo, "Hello")
    assert json.loads(cli.run_shell(read))[0]["title"] == "Hello"
    cli.run_shell(timer)
    read_until(demo, "Stretch")

    assert_stops_cleanly(demo, signal.SIGINT)
    assert list(cli.directory.iterdir()) == []


def test_demo_fails_on_unexpected_push():
    unexpected_push = Push("token", "Tokyo", "Tap to review", {"link": "/elsewhere"}, {})
    with pytest.raises(BellwireError, match=r"The demo failed.*/elsewhere"):
        steps.show_trigger_push(Mock(wait_for_pushes=lambda _: [unexpected_push]))


def test_demo_prints_title_without_markup(capsys):
    output.print_push(Push("token", "[/bold] :bell: [red]", None, {}, {}))
    assert "[/bold] :bell: [red]" in capsys.readouterr().out


def test_demo_fails_without_job_report():
    created = Mock(status_code=201, json=lambda: {"summary": "today"})
    bellwire_without_pushes = Mock(pushes=list, api=lambda _: Mock(post=Mock(return_value=created)))
    with pytest.raises(BellwireError, match=r"The demo failed: the job's report"):
        schedule.show_job_and_prompt(bellwire_without_pushes)
