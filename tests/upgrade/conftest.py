import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from tests.upgrade.release import load_release, read_release_file, set_clock_to_dump_time, upgrade_database

from bellwire_emulators.stack import run_stack
from bellwire_emulators.testing import Bellwire

# The secret that sealed the unsubscribe link in recorded.json.
ENVIRONMENT = {"BELLWIRE_UNSUBSCRIBE_SECRET": "upgrade-test-unsubscribe-secret-0001"}


class WebhookHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.calls.append({**body, "webhook_id": self.headers["webhook-id"]})
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b'{"summary": "Done after the upgrade"}')

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def receiver():
    """The app's webhook endpoint. `calls` lists the request bodies, each with its `webhook_id`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), WebhookHandler) as server:
        server.calls = []
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def release_url(empty_database_url):
    """A populated database at revision 0001."""
    load_release(empty_database_url)
    return empty_database_url


@pytest.fixture(scope="module")
def upgraded(new_database, receiver, tmp_path_factory):
    """A client of a stack on the upgraded database, with the clock at the time of the dump."""
    receiver_url = f"http://127.0.0.1:{receiver.server_port}"
    directory = tmp_path_factory.mktemp("upgrade")
    config = directory / "bellwire.toml"
    config.write_text(read_release_file("bellwire.toml", receiver_url), encoding="utf-8")
    with new_database() as url:
        load_release(url, receiver_url)
        upgrade_database(url, receiver_url)
        set_clock_to_dump_time(url)
        with (
            run_stack(directory / "stack", config, database_url=url, env=ENVIRONMENT) as stack,
            Bellwire(stack) as client,
        ):
            yield client
