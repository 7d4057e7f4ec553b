"""The real workers and providers in the test's process, against the FCM and SES emulators."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest
import uvicorn
from fastapi import FastAPI
from tests.support.fakes import RecordingTransport

from bellwire.app.application import Application
from bellwire.config.settings import Settings
from bellwire_emulators import fcm, ses
from bellwire_emulators.local_resources import bind_port, create_local_client


@pytest.fixture
def emulator():
    app = FastAPI()
    app.include_router(fcm.create_router(fcm.FcmEmulator(lambda: datetime.now(UTC))))
    app.include_router(ses.create_router(ses.SesEmulator(lambda: datetime.now(UTC))))
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1))
    with bind_port(0) as listener, ThreadPoolExecutor() as pool:
        pool.submit(server.run, [listener])
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        with create_local_client(base_url=url, timeout=30) as client:
            yield client
        server.should_exit = True


@pytest.fixture
def workers(db, database_url, emulator, monkeypatch):
    """The workers by queue name. `handle_wakeup()` drains one queue."""
    environment = {
        **ses.CREDENTIALS,
        "BELLWIRE_EMAIL_FROM": ses.SENDER,
        "BELLWIRE_API_URL": "https://api.example.com",
        "BELLWIRE_APP_URL": "https://app.example.com",
        "BELLWIRE_UNSUBSCRIBE_SECRET": "s" * 32,
        "no_proxy": "127.0.0.1",
    }
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    url = str(emulator.base_url).rstrip("/")
    settings = Settings(database_url=database_url, emulator_url=url, project="demo")
    return Application(settings, engine=db.engine, transport=RecordingTransport()).workers
