"""The inbox, its badge and its banner."""

import json
from datetime import timedelta

import pytest
from playwright.sync_api import expect
from sqlalchemy import text

from bellwire_emulators.testing import until

REVIEW_LINK = "/trips/1/imports/2/review"


@pytest.fixture
def notify(bellwire):
    def send_notification(title, user="alice", subject=None, **data):
        query = "select bellwire.notify(cast(:user as text), 'message', :data, subject => :subject)"
        bellwire.sql(query, user=user, data=json.dumps({"title": title, **data}), subject=subject)

    return send_notification


def get_titles(page, row_selector="li"):
    return page.locator(f"bellwire-inbox {row_selector} .title")


def get_tab(page, name):
    return page.get_by_role("navigation").get_by_role("link", name=name)


def test_inbox_lists_own_items_of_last_30_days_newest_first(bellwire, notify, open_app, check_accessibility):
    notify("Too old")
    bellwire.api("alice").post("/v1/notifications/seen").raise_for_status()  # An unseen item stays longer.
    bellwire.jump(timedelta(days=29).total_seconds())
    notify("Older", body="At the door")
    bellwire.jump(timedelta(days=2, minutes=1).total_seconds())
    notify("Newer")
    notify("Not hers", user="bob")
    page = open_app("alice")
    expect(get_titles(page)).to_have_text(["Newer", "Older"])
    expect(page.locator("bellwire-inbox time")).to_have_text(["just now", "2 days ago"])
    expect(page.get_by_text("At the door")).to_be_visible()
    check_accessibility(page)


def test_open_inbox_updates_on_arrival_replacement_and_cancellation(bellwire, notify, open_app):
    page = open_app("alice")
    expect(page.get_by_text("Nothing here yet")).to_be_visible()
    notify("Packed", subject="order")
    notify("Hello\u2028there")
    expect(get_titles(page)).to_have_text(["Hello there", "Packed"])
    page.get_by_role("button", name="Hello").focus()
    notify("Shipped", subject="order")
    expect(get_titles(page)).to_have_text(["Shipped", "Hello there"])
    expect(page.get_by_role("button", name="Hello")).to_be_focused()
    assert page.locator("bellwire-banner .card").count() == 0
    bellwire.sql("select bellwire.cancel('alice', 'order')")
    expect(get_titles(page)).to_have_text(["Hello there"])


def test_inbox_loads_older_items_by_page(bellwire, notify, open_app):
    for index in range(30):
        notify(f"Item {index}")
    page = open_app("alice")
    expect(get_titles(page)).to_have_count(25)
    page.get_by_role("button", name="Show older").click()
    expect(get_titles(page)).to_have_text([f"Item {index}" for index in reversed(range(30))])
    expect(page.get_by_role("button", name="Item 4")).to_be_focused()
    expect(page.get_by_role("button", name="Show older")).to_be_hidden()


def test_inbox_leaves_late_commit_on_later_page_unread(bellwire, notify, open_app):
    api = bellwire.api("alice")
    with bellwire.engine.begin() as late:
        late.execute(text("""select bellwire.notify('alice', 'message', '{"title": "Late"}')"""))
        for index in range(25):
            notify(f"Item {index}")
        page = open_app("alice")
        expect(get_titles(page)).to_have_count(25)
        until(lambda: api.get("/v1/notifications/unread").json() == {"count": 0})
    badge, mark_all_button = (
        page.locator("bellwire-badge .badge"),
        page.get_by_role("button", name="Mark all as read"),
    )
    expect(mark_all_button).to_be_visible()
    expect(badge).to_have_text("1 unread")
    assert [item["title"] for item in api.get("/v1/notifications").json() if not item["read"]] == ["Late"]
    mark_all_button.click()
    expect(badge).to_be_hidden()
    expect(mark_all_button).to_be_hidden()


def test_opening_inbox_clears_badge_and_keeps_unread_style_until_navigation(bellwire, notify, open_app):
    notify("One")
    page = open_app("alice", "/app/elsewhere")
    badge = page.locator("bellwire-badge .badge")
    expect(badge).to_have_text("1 unread")
    notify("Two")
    expect(badge).to_have_text("2 unread")
    with page.expect_request("**/seen") as seen_request:
        get_tab(page, "Inbox").click()
    expect(badge).to_be_hidden()
    items = bellwire.api("alice").get("/v1/notifications").json()
    assert seen_request.value.post_data_json == {"ids": [item["id"] for item in items]}
    assert [item["read"] for item in items] == [True, True]
    expect(get_titles(page, ".unread")).to_have_text(["Two", "One"])
    with page.expect_response(f"**/{items[0]['id']}/read") as read_response:
        page.get_by_role("button", name="Unread: Two").click()
    assert read_response.value.status == 204
    expect(get_titles(page, ".unread")).to_have_text(["One"])
    page.go_back()
    get_tab(page, "Inbox").click()
    expect(get_titles(page, "li:not(.unread)")).to_have_text(["Two", "One"])


def test_banner_hides_after_timeout_and_action_opens_item(bellwire, notify, open_app, check_accessibility):
    page = open_app("alice", "/app/elsewhere")
    page.clock.install()
    page.clock.pause_at(page.evaluate("Date.now() / 1000 + 60"))
    banner = page.locator("bellwire-banner .card")
    notify("Passing")
    expect(banner).to_have_text("Passing")
    page.clock.run_for(5900)
    assert banner.is_visible()
    page.clock.run_for(200)
    assert not banner.is_visible()

    notify("Tokyo reel is ready", link=REVIEW_LINK)
    banner.hover()
    page.clock.run_for(7000)
    page.clock.resume()
    check_accessibility(page)
    banner.get_by_role("button", name="Open").click()
    expect(page.get_by_role("main")).to_contain_text(REVIEW_LINK)
    expect(banner).to_be_hidden()
    api = bellwire.api("alice")
    until(lambda: [item["read"] for item in api.get("/v1/notifications").json()] == [True, False])


def test_inbox_renders_html_as_text_and_ignores_script_links(notify, open_app):
    html_payload = '<img src=x onerror="alert(1)"><b>Hi</b>'
    links = [
        "javascript:alert(1)",
        "JaVaScRiPt:alert(1)",
        "  javascript:alert(1)",
        "java\tscr\nipt:alert(1)",
        "\x01javascript:alert(1)",
        "data:text/html,<script>alert(1)</script>",
    ]
    page = open_app("alice", "/app/elsewhere")
    page.evaluate("followed = []; addEventListener('bellwire-navigate', (e) => followed.push(e.detail.link))")
    notify("Safe", link=REVIEW_LINK)
    for link in links:
        notify(html_payload, body=html_payload, link=link)
    expect(page.locator("bellwire-banner .title")).to_have_text(html_payload)
    assert page.locator("bellwire-banner").get_by_role("button", name="Open").count() == 0
    get_tab(page, "Inbox").click()
    expect(get_titles(page)).to_have_text([html_payload] * len(links) + ["Safe"])
    for row in page.locator("bellwire-inbox li button").all():
        row.press("Enter")
    assert page.evaluate("followed") == [REVIEW_LINK]
    sanitize_script = "async (links) => links.map((await import('/static/common/dom.js')).sanitizeLink)"
    assert page.evaluate(sanitize_script, links) == [None] * len(links)
