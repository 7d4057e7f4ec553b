"""`bellwire relay`, against a mock Pub/Sub server."""

import json
from http.server import BaseHTTPRequestHandler, HTTPServer
from queue import Queue
from threading import Thread

import pytest

TOPIC = "projects/p/topics/wake"


@pytest.fixture
def pubsub():
    """The server URL, and a queue of the (path, body) of each request."""
    calls = Queue()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            calls.put((self.path, json.loads(self.rfile.read(int(self.headers["Content-Length"])))))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"{}")

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}", calls
        server.shutdown()


def test_relay_publishes_wakeup_and_stops_on_sigterm(cli, database_url, pubsub):
    url, calls = pubsub
    relay = cli.start_process(
        "relay",
        BELLWIRE_DATABASE_URL=database_url,
        BELLWIRE_EMULATOR_URL=url,
        BELLWIRE_TOPIC=TOPIC,
        BELLWIRE_QUEUE="projects/p/locations/l/queues/q",
        BELLWIRE_DELIVER_URL=url,
    )
    assert "running" in relay.stdout.readline()
    cli.run_successfully("send", "ana", "--title", "Hi", "--database-url", database_url)

    path, body = calls.get(timeout=30)
    assert path.startswith(f"/v1/{TOPIC}:publish")
    assert body["messages"][0]["attributes"]["lane"] == "push.normal"
    relay.terminate()
    assert (relay.wait(), relay.stderr.read()) == (0, "")


def test_relay_names_missing_settings(cli, database_url):
    missing = "BELLWIRE_TOPIC, BELLWIRE_QUEUE, BELLWIRE_DELIVER_URL, BELLWIRE_INVOKER"
    assert missing in cli.run_expecting_error("relay", "--database-url", database_url)


def test_relay_without_schema_suggests_migrate(cli, empty_database_url):
    assert "bellwire migrate" in cli.run_expecting_error("relay", "--database-url", empty_database_url)
