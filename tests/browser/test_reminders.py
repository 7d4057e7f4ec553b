"""The Reminders page and its toasts, in Chromium against the running stack."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect

REMINDERS_PATH = "/app/reminders"
TIME_ZONE = "Europe/Berlin"
HTML_PAYLOAD = "<img src=x onerror=alert(1)><b>bold</b>"
CONFIG = """
[jobs.refresh]
description = "Index a directory again.\\nIt takes a minute."
url = "ORIGIN/refresh"
args.directory = { type = "path", roots = ["/srv"] }
args.full = { type = "boolean", default = false }

[prompts]
url = "ORIGIN/assistant"
"""
RESPONSES_BY_PATH = {
    "/refresh": {"summary": HTML_PAYLOAD, "link": "javascript:alert(1)"},
    "/assistant": {"summary": "Three things happened", "link": "/chats/7"},
}
# A test can neither blur a headless page nor click a desktop notification.
NOTIFICATION_SPY_SCRIPT = """
window.notifications = [];
window.Notification = class extends Notification {
  constructor(...args) { super(...args); notifications.push(this); }
  static requestPermission() { window.permissionRequested = true; return super.requestPermission(); }
};
"""


class JobHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(RESPONSES_BY_PATH[self.path]).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def context_options():
    return {"timezone_id": TIME_ZONE}


@pytest.fixture
def job_server(bellwire, tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), JobHandler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        config = tmp_path / "bellwire.toml"
        try:
            config.write_text(CONFIG.replace("ORIGIN", f"http://127.0.0.1:{server.server_port}"))
            bellwire.migrate(config)
            yield
        finally:
            server.shutdown()


@pytest.fixture
def api(bellwire):
    return bellwire.api("ann")


@pytest.fixture
def create_entry(api):
    def post_entry(title, delay="1m", **fields):
        body = {"title": title, "in": delay, "time_zone": TIME_ZONE, **fields}
        return api.post("/v1/schedule", json=body).raise_for_status().json()

    return post_entry


def get_button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


def get_section(page, name):
    return page.get_by_role("region", name=name, exact=True)


def get_toast(page, title):
    return get_section(page, "Alerts").get_by_role("group", name=title)


def open_entry_form(page, kind, title):
    get_button(page, "New").click()
    form = page.get_by_role("dialog")
    form.get_by_role("radio", name=kind).check()
    form.get_by_label("Title").fill(title)
    return form


def save_form(form):
    get_button(form, "Save").click()
    expect(form).to_have_count(0)


def test_entries_are_grouped_paginated_and_count_down_in_server_time(bellwire, api, create_entry, open_app):
    for index in range(21):
        api.post(f"/v1/schedule/{create_entry(f'Old {index}')['id']}/cancel")
        create_entry(f"Later {index}", "30d")
    bellwire.jump(86400)
    create_entry("Tea", "10m", kind="timer")
    page = open_app("ann", REMINDERS_PATH)
    rows = page.locator(".entry")

    countdown = page.get_by_role("group", name="Tea").get_by_role("timer")
    expect(countdown).to_have_text(re.compile(r"(10:00|9:\d\d) left"))
    expect(countdown).not_to_have_text(countdown.inner_text())
    expect(page.get_by_role("region", name=re.compile("Today|Tomorrow")).locator(".title")).to_have_text(
        ["Tea"]
    )
    expect(rows).to_have_count(20)
    get_button(page, "Show more").click()
    expect(rows.locator(".title")).to_have_text(["Tea", *(f"Later {index}" for index in range(21))])
    expect(get_button(page, "Show more")).to_have_count(0)

    get_button(page, "Past").click()
    expect(rows).to_have_count(20)
    get_button(page, "Show more").click()
    expect(rows).to_have_count(21)
    expect(page.get_by_role("region", name=re.compile("Yesterday|Today"))).to_contain_text("Old 20")


def test_format_past_period_uses_calendar_weeks(bellwire, page):
    page.goto(bellwire.stack.api_url + REMINDERS_PATH)
    names = page.evaluate("""async () => {
      const { formatPastPeriod } = await import("/static/reminders/format.js");
      const friday = new Date(2030, 0, 18, 9);
      return [19, 18, 17, 14, 13, 7, 6].map((day) => formatPastPeriod(new Date(2030, 0, day), friday));
    }""")
    assert names[:4] == ["Cancelled ahead of time", "Today", "Yesterday", "Earlier this week"]
    assert names[4:] == ["Last week", "Last week", "January 2030"]


def test_reminder_form_validates_creates_once_edits_and_cancels(api, open_app, check_accessibility):
    page = open_app("ann", REMINDERS_PATH)
    expect(page.get_by_text("Nothing is coming up")).to_be_visible()
    form = open_entry_form(page, "Reminder", HTML_PAYLOAD)
    form.get_by_label("When").clear()
    page.keyboard.press("Enter")
    expect(form.get_by_role("alert")).to_have_text("Choose a date and a time.")
    form.get_by_label("When").fill("2001-01-01T09:00")
    page.keyboard.press("Enter")
    expect(form.get_by_label("When")).to_have_accessible_description(re.compile("has already passed"))
    expect(form.get_by_label("When")).to_be_focused()

    form.get_by_label("When").fill("2086-03-30T02:30")
    form.get_by_label("Repeat").select_option("weekly")
    form.get_by_label("Sun").check()
    expect(form.get_by_role("status")).to_contain_text("The clocks skip 02:30 on Sun 31 Mar 2086")
    expect(form.get_by_role("listitem")).to_have_count(3)
    check_accessibility(page)
    get_button(form, "Save").dblclick()
    expect(page.locator(".entry .title")).to_have_text([HTML_PAYLOAD])
    [entry] = api.get("/v1/schedule").json()
    assert (entry["due_at"], entry["time_zone"]) == ("2086-03-31T01:30:00Z", TIME_ZONE)
    assert (entry["repeat"], entry["source"]) == ({"kind": "weekly", "days": ["sun"]}, "dashboard")

    page.keyboard.press("Escape")
    get_button(page, f"Edit {HTML_PAYLOAD}").press("Enter")
    form.get_by_label("Title").fill("Backup")
    with page.expect_request(lambda request: request.method == "PATCH") as patch_request:
        page.keyboard.press("Enter")
    assert patch_request.value.post_data_json == {"title": "Backup"}
    expect(get_button(page, "Edit Backup")).to_be_focused()

    get_button(page, "Cancel Backup").click()
    get_button(form, "Cancel reminder").click()
    expect(page.get_by_text("Nothing is coming up")).to_be_visible()
    assert api.get(f"/v1/schedule/{entry['id']}").json()["status"] == "cancelled"


def test_edit_button_while_other_view_loads_opens_own_entry(create_entry, open_app):
    selected, _ = create_entry("Tea", "1d"), create_entry("Water", "2d")
    page = open_app("ann", f"{REMINDERS_PATH}#entry={selected['id']}")
    expect(get_section(page, "Selected")).to_contain_text("Tea")
    expect(get_button(page, "Edit Water")).to_be_visible()
    page.route("**/v1/schedule**", lambda _route: None)
    get_button(page, "Past").click()
    get_button(page, "Edit Water").click()
    expect(page.get_by_role("dialog").get_by_label("Title")).to_have_value("Water")


def test_entry_form_saves_every_repeat_kind(api, create_entry, open_app):
    create_entry("Water", "2d")
    page = open_app("ann", REMINDERS_PATH)
    form = page.get_by_role("dialog")
    for repeat, label, expected_text in [
        ({"kind": "daily"}, None, "Every day"),
        ({"kind": "weekdays"}, None, "Every weekday"),
        ({"kind": "interval", "minutes": 90}, "Minutes between", "Every 90 min"),
        ({"kind": "cron", "expression": "30 8 * * 1"}, "Cron line", "Cron 30 8 * * 1"),
        ({"kind": "rrule", "rule": "FREQ=YEARLY"}, "Rule", "FREQ=YEARLY"),
    ]:
        get_button(page, "Edit Water").click()
        form.get_by_label("Repeat").select_option(repeat["kind"])
        if label:
            form.get_by_label(label, exact=True).fill(str([*repeat.values()][1]))
        save_form(form)
        expect(page.locator(".entry")).to_contain_text(expected_text)
        assert api.get("/v1/schedule").json()[0]["repeat"] == repeat


def test_job_and_prompt_are_created_and_alert_once(bellwire, job_server, api, open_app):
    page = open_app("ann", REMINDERS_PATH)
    bellwire.jump((61 - bellwire.now().minute) * 60)  # The form defaults to the next full hour.
    get_button(page, "Past").click()
    expect(page.get_by_text("Nothing here yet")).to_be_visible()
    form = open_entry_form(page, "Job", "Index")
    expect(form).to_contain_text("Index a directory again. It takes a minute.")
    form.get_by_label("Directory").fill("/home/ann")
    get_button(form, "Save").click()
    expect(form.get_by_label("Directory")).to_have_attribute("aria-invalid", "true")
    expect(form.get_by_role("alert")).to_contain_text("/home/ann")
    form.get_by_label("Directory").fill("/srv/code")
    form.get_by_label("Full").select_option("Yes")
    save_form(form)
    assert api.get("/v1/schedule").json()[0]["job"]["args"] == {"directory": "/srv/code", "full": True}

    get_button(page, "Edit Index").click()
    expect(form.get_by_label("Directory")).to_have_value("/srv/code")
    with page.expect_request(lambda request: request.method == "PATCH") as patch_request:
        save_form(form)
    assert patch_request.value.post_data_json == {}

    open_entry_form(page, "Prompt", "Digest").get_by_label("Question").fill("What happened?")
    save_form(form)
    bellwire.jump(3600)
    bellwire.settle()
    expect(get_toast(page, "Index")).to_contain_text(HTML_PAYLOAD)
    expect(get_toast(page, "Digest").get_by_role("button")).to_have_text(["Open", "Dismiss"])
    get_button(get_toast(page, "Index"), "Open").click()
    expect(get_section(page, "Selected")).to_contain_text(HTML_PAYLOAD)
    get_button(get_toast(page, "Digest"), "Open").click()
    expect(page).to_have_url(re.compile("/app/chats/7$"))
    assert api.get("/v1/schedule/alerts").json() == []


def test_timer_alerts_on_other_screen_and_again_after_snooze(bellwire, api, open_app, check_accessibility):
    page = open_app("ann", REMINDERS_PATH)
    form = open_entry_form(page, "Timer", HTML_PAYLOAD)
    form.get_by_label("Duration").fill("90s")
    save_form(form)
    page.get_by_role("link", name="Inbox").click()
    bellwire.run(90)
    timer_toast = get_toast(page, HTML_PAYLOAD)
    expect(timer_toast.locator(".title")).to_have_text(HTML_PAYLOAD)
    expect(timer_toast.get_by_role("button")).to_have_text(["Done", "5", "10", "30"])
    expect(page.locator("bellwire-alerts [aria-live]")).to_have_text(f"Timer: {HTML_PAYLOAD}.")

    get_button(timer_toast, "Snooze 5 min").press("Enter")
    expect(timer_toast).to_have_count(0)
    bellwire.run(300)
    expect(timer_toast).to_be_visible()
    page.get_by_role("link", name="Reminders").click()
    expect(get_section(page, "What rang")).to_contain_text(HTML_PAYLOAD)
    check_accessibility(page)
    get_button(timer_toast, "Done").click()
    expect(get_section(page, "What rang")).to_have_count(0)
    assert api.get("/v1/schedule?view=past").json()[0]["status"] == "done"


def test_desktop_notification_appears_only_in_background_and_opens_entry(
    bellwire, api, create_entry, page, open_app
):
    page.add_init_script(NOTIFICATION_SPY_SCRIPT)
    first, second = create_entry("In front"), create_entry("Behind", "5m")
    open_app("ann", REMINDERS_PATH)
    assert not page.evaluate("() => window.permissionRequested")
    get_button(page, "Allow notifications").click()
    assert page.evaluate("() => window.permissionRequested")
    page.context.grant_permissions(["notifications"])
    page.get_by_role("link", name="Inbox").click()
    bellwire.run(60)
    expect(get_toast(page, "In front")).to_be_visible()
    api.post(f"/v1/schedule/{first['id']}/done")
    expect(get_toast(page, "In front")).to_have_count(0)

    page.evaluate("() => { document.hasFocus = () => false }")
    bellwire.run(240)
    expect(get_toast(page, "Behind")).to_be_visible()
    assert page.evaluate("() => notifications.map(({ title }) => title)") == ["Behind"]
    page.evaluate("() => notifications[0].dispatchEvent(new Event('click'))")
    expect(page).to_have_url(re.compile(f"{REMINDERS_PATH}#entry={second['id']}$"))
    expect(get_section(page, "Selected")).to_contain_text("Behind")
