import asyncio

import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

CONFIG = """
[jobs.refresh]
url = "{url}/refresh"
args = {{ directory = {{ type = "path", roots = ["/srv/{{workspace}}"] }} }}

[prompts]
url = "{url}/assistant"
"""


@pytest.fixture
def alice_api(bellwire):
    """`alice_api(**claims)` returns an API client for alice, whose time zone is Asia/Tokyo."""
    bellwire.api("alice").patch("/v1/me", json={"time_zone": "Asia/Tokyo"}).raise_for_status()

    def create_client(**claims):
        token = bellwire.emulator.post("/tokens", json={"user_id": "alice", "claims": claims}).json()["token"]
        api = bellwire.api()
        api.headers["Authorization"] = f"Bearer {token}"
        return api

    return create_client


@pytest.fixture
def jobs_config(bellwire, tmp_path):
    config = tmp_path / "bellwire.toml"
    config.write_text(CONFIG.format(url=bellwire.stack.emulator_url))
    bellwire.migrate(config)


@pytest.fixture
def mcp_runner(bellwire):
    """`mcp_runner(api, run_session)` awaits `run_session(client)` with the credentials of `api`."""

    async def connect_client(api, run_session, mode):
        headers = {
            name: value for name, value in api.headers.items() if name.startswith(("auth", "bellwire"))
        }
        async with (
            httpx2.AsyncClient(headers=headers, trust_env=False, timeout=60) as http,
            Client(
                streamable_http_client(f"{bellwire.stack.api_url}/mcp", http_client=http), mode=mode
            ) as client,
        ):
            return await run_session(client)

    return lambda api, run_session, mode="auto": asyncio.run(connect_client(api, run_session, mode))
