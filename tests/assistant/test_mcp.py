"""The MCP SDK client against the running stack."""

import asyncio
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest
from jsonschema import Draft202012Validator
from markdown_it import MarkdownIt
from mcp.shared.exceptions import MCPError

NAMES = ["set_reminder", "set_timer", "schedule_job", "schedule_prompt", "list_reminders", "cancel_reminder"]
TOKYO = ZoneInfo("Asia/Tokyo")


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_mcp_client_sets_lists_and_cancels_reminder(alice_api, mcp_runner, mode):
    api = alice_api()

    async def run_session(client):
        created = await client.call_tool("set_reminder", {"title": "Call Dan", "at": "10am"})
        entry = created.structured_content["entry"]
        assert "10:00" in created.content[0].text.splitlines()[0]
        assert datetime.fromisoformat(entry["due_at"]).astimezone(TOKYO).hour == 10
        assert entry["source"] == "chat"
        assert entry == api.get(f"/v1/schedule/{entry['id']}").json()
        listed = await client.call_tool("list_reminders")
        assert f'"Call Dan" (id {entry["id"]})' in listed.content[0].text
        assert not (await client.call_tool("cancel_reminder", {"id": entry["id"]})).is_error
        assert (await client.call_tool("list_reminders")).structured_content["entries"] == []
        with pytest.raises(MCPError, match="set_timer"):
            await client.call_tool("set_alarm")

    mcp_runner(api, run_session, mode)


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_mcp_reports_database_time_in_user_timezone(bellwire, alice_api, mcp_runner, mode):
    api = alice_api()
    bellwire.jump(2 * 86400)

    async def run_session(client):
        listed, result = await client.list_tools(), await client.call_tool("list_reminders")
        return client.instructions, listed.tools[0].description, result.content[0].text

    before, texts, after = bellwire.now(), mcp_runner(api, run_session, mode), bellwire.now()
    for text in texts:
        reported_time = text.partition("It is now ")[2].partition(" in the user's time zone, Asia/Tokyo")[0]
        instant = datetime.strptime(reported_time, "%A %Y-%m-%d %H:%M").replace(tzinfo=TOKYO)
        assert before.replace(second=0, microsecond=0) <= instant <= after
        assert reported_time.startswith(f"{instant:%A}")


def test_past_time_error_instructs_model_to_ask(alice_api, mcp_runner):
    arguments = {"title": "Call Dan", "at": "2020-01-01 10:00"}
    result = mcp_runner(alice_api(), lambda client: client.call_tool("set_reminder", arguments))
    assert (result.is_error, result.structured_content["error"]) == (True, "past_time")
    assert "Ask the user" in result.content[0].text
    assert alice_api().get("/v1/schedule").json() == []


def test_mcp_and_rest_list_same_tools(alice_api, mcp_runner, jobs_config):
    tools = mcp_runner(alice_api(), lambda client: client.list_tools()).tools
    plain = alice_api().get("/v1/tools").json()
    assert [tool.name for tool in tools] == [tool["name"] for tool in plain] == NAMES
    for tool, plain_tool in zip(tools, plain, strict=True):
        Draft202012Validator.check_schema(tool.input_schema)
        assert tool.input_schema == plain_tool["parameters"]
        assert "$ref" not in str(tool.input_schema)
        assert tool.meta["personal"] is plain_tool["personal"] is True
        assert tool.annotations.read_only_hint == (tool.name == "list_reminders")
    assert not Draft202012Validator(tools[0].input_schema).is_valid({"repeat": {}})
    assert "title" in tools[0].input_schema["properties"]
    assert '- refresh: {"' in tools[2].description
    assert "directory" in tools[2].description


def test_timer_set_with_voice_token_fires(bellwire, alice_api, mcp_runner):
    bellwire.register("alice")
    arguments = {"in": "10m", "title": "Pasta"}
    result = mcp_runner(alice_api(scope="voice"), lambda client: client.call_tool("set_timer", arguments))
    assert result.structured_content["entry"]["source"] == "voice"
    bellwire.run(601)
    [push] = bellwire.wait_for_pushes(1)
    assert "Pasta" in push.title + push.body


def test_mcp_with_service_key_acts_for_header_user(bellwire, mcp_runner):
    api = bellwire.api()
    assert api.post("/mcp", json={}).json()["field"] == "Bellwire-User"
    assert api.post("/mcp", json={}, headers={"Authorization": ""}).status_code == 401
    api.headers.update({"Bellwire-User": "bob", "Bellwire-Workspace": "acme"})
    mcp_runner(api, lambda client: client.call_tool("set_timer", {"in": 600}))
    assert [entry["workspace"] for entry in bellwire.api("bob").get("/v1/schedule").json()] == ["acme"]


def test_docs_examples_run(bellwire, alice_api):
    page, api, namespace = Path(__file__).parents[2] / "docs/assistant.md", alice_api(), {}
    for token in MarkdownIt().parse(page.read_text("utf-8")):
        if token.info == "python":
            exec(token.content, namespace)
    entry = asyncio.run(namespace["remind"](bellwire.stack.api_url, api.headers["Authorization"].split()[1]))
    assert entry["time_zone"] == "Europe/Berlin"
    assert [tool["name"] for tool in namespace["definitions"](api)] == NAMES
    assert "Call Dan" in namespace["run_tool"](api, "list_reminders", {})
