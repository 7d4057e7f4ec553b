"""The client's stream across page loads and in a hidden tab."""

from playwright.sync_api import expect

# A headless page is always visible.
SET_HIDDEN_SCRIPT = """(hidden) => {
  Object.defineProperty(document, "hidden", { value: hidden, configurable: true });
  document.dispatchEvent(new Event("visibilitychange", { bubbles: true }));
}"""
NOTIFICATION_STUB_SCRIPT = """
window.notificationTitles = [];
window.Notification = class extends EventTarget {
  static permission = "default";
  constructor(title) { super(); notificationTitles.push(title); }
};
"""


def ring_timer(bellwire):
    bellwire.api("alice").post(
        "/v1/schedule", json={"kind": "timer", "title": "Tea", "in": 60}
    ).raise_for_status()
    bellwire.run(61)


def test_hidden_tab_closes_stream_and_catches_up_when_shown(bellwire, open_app):
    page = open_app("alice", "/app/elsewhere")
    with page.expect_event("requestfailed", lambda request: request.url.endswith("/v1/stream")):
        page.evaluate(SET_HIDDEN_SCRIPT, True)
    ring_timer(bellwire)
    expect(page.locator("body")).to_have_attribute("data-state", "paused")

    page.evaluate(SET_HIDDEN_SCRIPT, False)

    expect(page.locator("bellwire-alerts .title")).to_have_text("Tea")
    expect(page.locator("bellwire-badge .badge")).to_have_text("1 unread")


def test_hidden_tab_with_notification_permission_keeps_stream(bellwire, page, open_app):
    page.add_init_script(NOTIFICATION_STUB_SCRIPT)
    open_app("alice")
    page.evaluate("() => { Notification.permission = 'granted' }")
    page.evaluate(SET_HIDDEN_SCRIPT, True)
    ring_timer(bellwire)

    expect(page.locator("bellwire-alerts .title")).to_have_text("Tea")
    assert page.evaluate("() => notificationTitles") == ["Tea"]
    page.evaluate("() => document.querySelector('bellwire-alerts').remove()")
    expect(page.locator("body")).to_have_attribute("data-state", "paused")


def test_page_load_replaces_previous_stream_of_tab(page, open_app):
    with page.expect_response("**/v1/stream") as first:
        open_app("alice")
    with page.expect_request("**/v1/stream") as second:
        open_app("alice")

    assert second.value.headers["bellwire-replaces-stream"] == first.value.headers["bellwire-stream"]
