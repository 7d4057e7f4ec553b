"""Setup of the trips example in a running stack: its tables, bellwire.toml and webhook handlers."""

import logging
import runpy
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from werkzeug.serving import make_server

from bellwire_emulators.local_resources import LOOPBACK
from bellwire_emulators.testing import Bellwire

# The wheel contains the example next to this file. A source checkout has it in examples/.
_PACKAGED_DIRECTORY = Path(__file__).with_name("trips")
TRIPS_DIRECTORY = (
    _PACKAGED_DIRECTORY if _PACKAGED_DIRECTORY.is_dir() else Path(__file__).parents[3] / "examples" / "trips"
)
DEFAULT_APP_URL = "http://127.0.0.1:8090"


@contextmanager
def run_trips_app(bellwire: Bellwire) -> Iterator[str]:
    """Install the example and yield its handlers' URL. Use a free port, since its default may be in use."""
    with bellwire.engine.begin() as db:
        db.exec_driver_sql((TRIPS_DIRECTORY / "schema.sql").read_text(encoding="utf-8"))
    create_app = runpy.run_path(str(TRIPS_DIRECTORY / "hooks.py"))["create_app"]
    logging.getLogger("werkzeug").setLevel(logging.WARNING)
    server = make_server(LOOPBACK, 0, create_app(bellwire.engine, bellwire.stack.webhook_secret))
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    try:
        app_url = f"http://{LOOPBACK}:{server.port}"
        config_text = (TRIPS_DIRECTORY / "bellwire.toml").read_text(encoding="utf-8")
        config_path = bellwire.stack.data_dir / "trips.toml"
        config_path.write_text(config_text.replace(DEFAULT_APP_URL, app_url), encoding="utf-8")
        bellwire.migrate(config_path)
        yield app_url
    finally:
        server.shutdown()
