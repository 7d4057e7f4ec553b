"""The tools, called through /v1/tools."""

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from bellwire_functions.assistant.tools import TOOLS


def call_tool(api, name, arguments, **options):
    return api.post(f"/v1/tools/{name}", json=arguments, **options).raise_for_status().json()


@pytest.mark.parametrize(
    ("arguments", "kind"),
    [
        ({"repeat": "Daily"}, "daily"),
        ({"repeat": '{"kind": "weekly", "days": ["Monday"]}'}, "weekly"),
        ({"repeat": {"kind": "weekdays", "days": [], "minutes": None}}, "weekdays"),
        ({"repeat": "none", "in": "", "message": None}, None),
        ({"repeat": {"kind": None}, "timeZone": "asia/tokyo"}, None),
        ({"title": None, "message": "Stretch"}, None),
    ],
)
def test_tool_normalizes_common_model_arguments(alice_api, arguments, kind):
    entry = call_tool(alice_api(), "set_reminder", {"title": "Stretch", "at": "9:00"} | arguments)["entry"]
    assert (entry["title"], entry["time_zone"]) == ("Stretch", "Asia/Tokyo")
    assert (entry["repeat"] and entry["repeat"]["kind"]) == kind


@pytest.mark.parametrize(
    "arguments",
    [
        {"date": "2099-01-01"},
        {"workspace": "other"},
        {"source": "voice"},
        {"repeat": "sometimes"},
        {"title": ""},
        {"title": "x" * 100_000},
        {"time_zone": "UTC", "timezone": "Asia/Tokyo"},
    ],
)
def test_invalid_argument_is_named_and_creates_nothing(alice_api, arguments):
    api = alice_api()
    result = call_tool(api, "set_reminder", {"title": "Stretch", "at": "9:00"} | arguments)
    assert result["error"] == "invalid"
    assert f"{list(arguments)[-1]}:" in result["text"]
    assert api.get("/v1/schedule").json() == []


def test_missing_timezone_instructs_model_to_ask(bellwire):
    result = call_tool(bellwire.api("bob"), "set_reminder", {"title": "Stretch", "at": "9:00"})
    assert result["error"] == "invalid"
    assert "time zone is unknown" in result["text"]


def test_job_path_is_confined_to_token_workspace(alice_api, jobs_config):
    def schedule_refresh(directory):
        job = {"name": "refresh", "args": {"directory": directory}}
        return call_tool(alice_api(workspace="acme"), "schedule_job", {"job": job, "in": "1h"})

    assert schedule_refresh("/srv/acme/code")["entry"]["workspace"] == "acme"
    assert "job.args.directory" in schedule_refresh("/srv/other/code")["text"]


def test_schedule_prompt_stores_question_as_message(alice_api, jobs_config):
    entry = call_tool(alice_api(), "schedule_prompt", {"question": "What did I do?", "at": "8am"})["entry"]
    assert (entry["kind"], entry["message"]) == ("prompt", "What did I do?")


def test_entry_is_listed_and_cancelled_only_by_owner(bellwire, alice_api):
    arguments = {"id": int(call_tool(alice_api(), "set_timer", {"duration": "1h"})["entry"]["id"])}
    assert call_tool(bellwire.api("bob"), "list_reminders", None)["entries"] == []
    assert call_tool(bellwire.api("bob"), "cancel_reminder", arguments)["error"] == "not_found"
    assert call_tool(alice_api(), "cancel_reminder", arguments)["entry"]["status"] == "cancelled"


def test_retry_creates_one_timer_and_truncated_list_is_marked(alice_api):
    api = alice_api()
    for key in "aab":
        call_tool(api, "set_timer", {"in": "1h"}, headers={"Idempotency-Key": key})
    assert "more than" not in call_tool(api, "list_reminders", {"limit": 2})["text"]
    assert "more than" in call_tool(api, "list_reminders", {"limit": "1"})["text"]


VALUES = st.recursive(
    st.sampled_from([None, True, -1, 1e300, "", " ", "9am", "1h", "daily", "refresh", '"\\u0000"', "[1]"]),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["kind", "name", "args"]), inner)
    ),
    max_leaves=3,
)


@settings(max_examples=60, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(data=st.data())
def test_arbitrary_arguments_return_result_or_error(alice_api, data):
    tool = data.draw(st.sampled_from(list(TOOLS.values())))
    arguments = data.draw(
        st.dictionaries(st.sampled_from(list(tool.arguments_model.build_schema()["properties"])), VALUES)
    )
    result = call_tool(alice_api(), tool.name, arguments)
    assert sum(result[key] is not None for key in ("entry", "entries", "error")) == 1
