"""Fixtures: the emulators on a real database, Google's client libraries, and mock function servers."""

import json
import queue
import threading
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from uuid import uuid4

import pytest
from google.auth.credentials import AnonymousCredentials
from google.pubsub_v1 import PublisherClient, SubscriberClient

from bellwire.db.engine import create_database_engine
from bellwire_emulators import clock
from bellwire_emulators.local_resources import create_local_client
from bellwire_emulators.server import serve_emulators
from bellwire_emulators.testing import until


@dataclass
class RecordedRequest:
    method: str
    headers: Message
    body: bytes
    received_at: datetime
    client_port: int

    def json(self):
        return json.loads(self.body)


class MockHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        function = self.server.function
        function.requests.put(
            RecordedRequest(self.command, self.headers, body, datetime.now(UTC), self.client_address[1])
        )
        status = function.statuses.pop(0) if function.statuses else function.get_status()
        if status is None:
            self.close_connection = True
            return
        with suppress(ConnectionError):
            self.send_response(status)
            self.send_header("Content-Length", "0")
            self.end_headers()

    do_PUT = do_POST

    def log_message(self, *args):
        pass


class MockFunction:
    """A server that returns each of `statuses`, then `get_status()`. None closes the connection."""

    def __init__(self):
        self.requests = queue.Queue()
        self.statuses = []
        self.get_status = lambda: 204
        self.released = threading.Event()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), MockHandler)
        self._server.function = self
        self.url = f"http://127.0.0.1:{self._server.server_port}/"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def block_responses(self):
        """Block every response until `released` is set."""
        self.get_status = lambda: self.released.wait() and 204

    def wait_for_request(self):
        return self.requests.get(timeout=20)

    def close(self):
        self.released.set()
        self._server.shutdown()
        self._server.server_close()


@pytest.fixture
def function_factory():
    with ExitStack() as stack:

        def create_function():
            function = MockFunction()
            stack.callback(function.close)
            return function

        yield create_function


@pytest.fixture
def function(function_factory):
    return function_factory()


@pytest.fixture(scope="session")
def keys_dir(tmp_path_factory):
    return tmp_path_factory.mktemp("keys")


@pytest.fixture
def emulated_engine(engine):
    with engine.begin() as db:
        clock.mark_emulated(db)
    return engine


@pytest.fixture(scope="module")
def emulator_url(new_database, migrated_template, keys_dir):
    with new_database(migrated_template) as database_url:
        engine = create_database_engine(database_url)
        with engine.begin() as db:
            clock.mark_emulated(db)
        with serve_emulators(engine, 0, keys_dir) as url:
            yield url
        engine.dispose()


@pytest.fixture
def http_client(emulator_url):
    with create_local_client(base_url=emulator_url, timeout=60) as client:
        yield client


@pytest.fixture(scope="module")
def client_factory(emulator_url):
    """A factory of Google clients that use the REST transport."""

    def build_client(client_class, url=emulator_url):
        transport = client_class.get_transport_class("rest")
        return client_class(transport=transport(host=url, credentials=AnonymousCredentials()))

    return build_client


@pytest.fixture
def project():
    return f"projects/p{uuid4().hex}"


@pytest.fixture
def location(project):
    return f"{project}/locations/here"


@pytest.fixture
def pubsub_url(emulator_url):
    return emulator_url


@pytest.fixture
def publisher(client_factory, pubsub_url):
    return client_factory(PublisherClient, pubsub_url)


@pytest.fixture
def subscriber(client_factory, pubsub_url):
    return client_factory(SubscriberClient, pubsub_url)


@pytest.fixture
def topic(publisher, project):
    return publisher.create_topic(name=f"{project}/topics/wake").name


@pytest.fixture
def subscription_factory(subscriber, project, topic):
    def create_subscription(function=None, name="deliver", **fields):
        push = {"push_endpoint": function.url} if function else {}
        request = {"name": f"{project}/subscriptions/{name}", "topic": topic, "push_config": push}
        return subscriber.create_subscription(request | fields).name

    return create_subscription


@pytest.fixture
def message_sender(publisher, topic):
    return lambda data=b"x", **attributes: publisher.publish(
        topic=topic, messages=[{"data": data, "attributes": attributes}]
    ).message_ids[0]


@pytest.fixture
def message_puller(subscriber):
    def pull_messages(name, min_count=0):
        received = []

        def has_min_count():
            received.extend(subscriber.pull(subscription=name, max_messages=10, timeout=20).received_messages)
            return len(received) >= min_count

        until(has_min_count)
        return received

    return pull_messages
