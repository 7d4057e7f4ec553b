"""Options shared by several commands, and their defaults."""

from pathlib import Path
from typing import Annotated

import typer

CONFIG_FILE = Path("bellwire.toml")
DATA_DIR = Path(".bellwire")

ConfigFile = Annotated[
    Path | None,
    typer.Option("--config", metavar="FILE", help="Your types and jobs.", show_default="./bellwire.toml"),
]
DataDir = Annotated[Path, typer.Option(metavar="DIR", help="The data directory of `bellwire dev`.")]
DatabaseUrl = Annotated[
    str | None,
    typer.Option(
        metavar="URL",
        envvar="BELLWIRE_DATABASE_URL",
        help="A postgresql:// URL. Defaults to the database of a running `bellwire dev`.",
    ),
]


def find_config(path: Path | None) -> Path | None:
    """Return `path` if set, else ./bellwire.toml if it exists."""
    return path or (CONFIG_FILE if CONFIG_FILE.exists() else None)
