"""The relay as a standalone process. It fails at startup on settings that would fail every wake-up."""

import os
from pathlib import Path

from google.auth.exceptions import DefaultCredentialsError

from bellwire.app.application import Application
from bellwire.app.commands.operations import check_health
from bellwire.common.logging import configure_json_logging
from bellwire.config.settings import Settings, load_settings
from bellwire.errors import BellwireError
from bellwire.wakeups import relay
from bellwire_cli.database import open_context, resolve_database_url


def run_relay(database_url: str | None, data_dir: Path) -> None:
    os.environ["BELLWIRE_DATABASE_URL"] = url = resolve_database_url(database_url, data_dir)
    with open_context(url, data_dir) as context:
        check_health(context)

    settings = load_settings(Settings)
    required = ["topic", "queue", "deliver_url", *([] if settings.emulator_url else ["invoker"])]
    if missing := [f"BELLWIRE_{name.upper()}" for name in required if not getattr(settings, name)]:
        raise BellwireError(f"The relay requires {', '.join(missing)}. (`bellwire dev` runs its own relay.)")
    application = Application(settings)
    try:
        application.transport.prepare_connection()
    except DefaultCredentialsError as error:
        raise BellwireError(f"The relay cannot authenticate with Google Cloud: {error}") from None

    configure_json_logging()
    print("The relay is running. Ctrl-C stops it.", flush=True)
    relay.run_relay(settings, application.wakeups)
