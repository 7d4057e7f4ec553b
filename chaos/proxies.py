"""Fault-injecting proxies: HTTP for wake-ups, and TCP for the relay's Postgres connection."""

import re
import select
import socket
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler
from itertools import count
from socketserver import BaseRequestHandler, ThreadingTCPServer

import httpx
import orjson

from bellwire_emulators.local_resources import LOOPBACK, create_local_client

PUBSUB, CLOUD_TASKS = "Pub/Sub", "Cloud Tasks"

Headers = dict[str, str]  # Keyed by lowercase name.


@contextmanager
def _serve_tcp(handler_class: type[BaseRequestHandler]) -> Iterator[int]:
    class Server(ThreadingTCPServer):
        daemon_threads = True
        request_queue_size = 512

    with Server((LOOPBACK, 0), handler_class) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


def serve_http(
    handle_request: Callable[[str, Headers, bytes], tuple[int, bytes]],
) -> AbstractContextManager[int]:
    """Serve POST requests with the status and body that `handle_request` returns. Yield the port."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            with suppress(ConnectionError):
                request_body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                headers = {name.lower(): value for name, value in self.headers.items()}
                status, body = handle_request(self.path, headers, request_body)
                self.send_response_only(status)
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

    return _serve_tcp(Handler)


class WakeupProxy:
    """A proxy from the functions to the emulators, and a round-robin load balancer in the other direction."""

    def __init__(self, client: httpx.Client, emulator_url: str, instance_urls: dict[str, list[str]]) -> None:
        self.url = ""
        self.fault_modes: dict[str, str] = {}  # By service: "unavailable", "dropping" or "duplicating".
        self.fault_counts: Counter[tuple[str, str]] = Counter()
        self._client = client
        self._emulator_url = emulator_url
        self._instance_urls = instance_urls
        self._request_counters = {function: count() for function in instance_urls}

    def handle_request(self, path: str, headers: Headers, body: bytes) -> tuple[int, bytes]:
        if path == "/oauth/token":
            return 200, orjson.dumps({"access_token": str(time.time()), "expires_in": 3600})
        if (function := path[1:]) not in self._instance_urls:
            if self._apply_fault(PUBSUB if "/topics/" in path else CLOUD_TASKS, "unavailable"):
                return 503, b"{}"
            return self._forward_request(self._emulator_url + path, body)
        is_task = headers.get("user-agent") == "Google-Cloud-Tasks"
        service = CLOUD_TASKS if is_task else PUBSUB if b"subscription" in body else ""
        if self._apply_fault(service, "dropping"):
            return 200, b""
        urls = self._instance_urls[function]
        if self._apply_fault(service, "duplicating"):
            for url in urls:
                threading.Thread(target=self._forward_request, args=[url, body], daemon=True).start()
        return self._forward_request(urls[next(self._request_counters[function]) % len(urls)], body)

    def _apply_fault(self, service: str, mode: str) -> bool:
        """Return whether `mode` is active for `service`, and count the request if it is."""
        is_active = self.fault_modes.get(service) == mode
        self.fault_counts[service, mode] += is_active
        return is_active

    def _forward_request(self, url: str, body: bytes) -> tuple[int, bytes]:
        try:
            response = self._client.post(url, content=body, headers={"Content-Type": "application/json"})
        except (httpx.HTTPError, RuntimeError):  # A closed client raises RuntimeError.
            return 502, b"{}"
        return response.status_code, response.content


@contextmanager
def run_wakeup_proxy(emulator_url: str, instance_urls: dict[str, list[str]]) -> Iterator[WakeupProxy]:
    with create_local_client(timeout=60, limits=httpx.Limits(max_keepalive_connections=0)) as client:
        proxy = WakeupProxy(client, emulator_url, instance_urls)
        with serve_http(proxy.handle_request) as port:
            proxy.url = f"http://{LOOPBACK}:{port}"
            yield proxy


@dataclass(eq=False)
class ProxiedConnection:
    """A connection to Postgres. While `is_half_open` is set, the proxy forwards neither data nor EOF."""

    is_open: bool = True
    is_half_open: bool = False
    dropped_bytes: int = 0


@contextmanager
def run_postgres_proxy(postgres_port: int, listen_connections: list[ProxiedConnection]) -> Iterator[int]:
    """Yield the port of a TCP proxy that appends each connection running LISTEN to `listen_connections`."""

    class Handler(BaseRequestHandler):
        def handle(self) -> None:
            connection = ProxiedConnection()
            with suppress(OSError), socket.create_connection((LOOPBACK, postgres_port)) as postgres:
                destinations, poller = {self.request: postgres, postgres: self.request}, select.poll()
                sockets_by_fd = {source.fileno(): source for source in destinations}
                for source in destinations:
                    source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    poller.register(source, select.POLLIN)
                while sockets_by_fd:
                    source = sockets_by_fd[poller.poll()[0][0]]
                    data = source.recv(65536)
                    if re.search(rb"\blisten bellwire\b", data) and connection not in listen_connections:
                        listen_connections.append(connection)
                    if connection.is_half_open:
                        connection.dropped_bytes += len(data)
                        if not data:
                            poller.unregister(sockets_by_fd.pop(source.fileno()))
                    elif data:
                        destinations[source].sendall(data)
                    else:
                        break
            connection.is_open = False

    with _serve_tcp(Handler) as port:
        yield port
