import json
import re
import shlex
from pathlib import Path

import pytest
from typer.testing import CliRunner

from bellwire.errors import BellwireError
from bellwire_cli.main import app


@pytest.fixture
def cli(bellwire):
    env = {"BELLWIRE_DATABASE_URL": bellwire.stack.database_url}
    return lambda *args: CliRunner().invoke(app, args, env=env, catch_exceptions=False, color=True).stdout


def test_json_output_matches_api_response(ops, cli):
    ops.insert_finished_deliveries(2)
    assert json.loads(cli("explain", "u1", "--json")) == ops.get_json("explain", user_id="u1")
    assert json.loads(cli("replay", "--dry-run", "--json")) == ops.replay_dead_letters(dry_run=True)
    assert json.loads(cli("status", "--json")).keys() == {*ops.get_json("status"), "activity"}
    assert "0 sent, 0 retried, 2 failed" in cli("status")


def test_replay_command_wakes_delivery(bellwire, ops, cli):
    bellwire.register("u1")
    ops.insert_finished_deliveries(1)
    assert cli("replay") == "Replayed 1 of 1 dead letters.\n"
    assert len(bellwire.wait_for_pushes(1)) == 1


def test_explain_command_escapes_control_characters_and_markup(ops, cli):
    output = cli("explain", "--id", ops.notify("a\x1b[2J\nb"))
    assert r"a\x1b[2J\nb" in output
    assert "[red]x[/red]" in cli("explain", "--id", ops.notify("u1", title="[red]x[/red]"))


def test_invalid_option_error_names_the_option(cli):
    with pytest.raises(BellwireError, match="exactly one"):
        cli("explain")
    with pytest.raises(BellwireError, match="channel: 'fax' is not one of push"):
        cli("replay", "--channel", "fax")


def test_documented_commands_produce_output(cli):
    page = (Path(__file__).parents[2] / "docs/operations.md").read_text("utf-8")
    commands = re.findall(r"^bellwire (.*)", page, re.MULTILINE)
    assert commands
    assert all(cli(*shlex.split(command)) for command in commands)
