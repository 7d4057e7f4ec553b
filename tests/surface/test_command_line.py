"""Snapshot of the help text of every command."""

from tests.surface.snapshot import SNAPSHOT_DIRECTORY, assert_matches_snapshot
from typer.main import get_command
from typer.testing import CliRunner

from bellwire_cli.main import app


def render_help(command, arguments=()):
    """Yield the help text of `command`, which `arguments` selects, and of its subcommands."""
    result = CliRunner().invoke(app, [*arguments, "--help"], prog_name="bellwire", terminal_width=100)
    assert result.exit_code == 0, result.output
    yield f"$ {' '.join(['bellwire', *arguments])} --help\n{result.output}"
    for name, subcommand in sorted(getattr(command, "commands", {}).items()):
        yield from render_help(subcommand, [*arguments, name])


def test_command_line_help_matches_snapshot():
    assert_matches_snapshot("\n".join(render_help(get_command(app))), SNAPSHOT_DIRECTORY / "help.txt")
