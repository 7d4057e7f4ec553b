"""Static file serving, sign-in, reconnection and cross-origin embedding."""

import pytest
from playwright.sync_api import expect

OPEN_WITH_TOKENS_SCRIPT = """([url, tokens]) => {
    addEventListener("message", ({source}) => {
        source.postMessage({type: "bellwire:token", token: tokens.shift()}, "*");
    });
    open(url);
}"""


def send_notification(bellwire, title):
    body = {"user_ids": ["alice"], "type": "message", "data": {"title": title, "link": "/orders/42"}}
    bellwire.api().post("/v1/send", json=body).raise_for_status()


@pytest.fixture
def open_host_page(page):
    """Return a function that opens an empty host page at `origin`."""

    def open_origin(origin):
        page.goto(f"{origin}/app-of-your-own")

    page.route("**/app-of-your-own", lambda route: route.fulfill(content_type="text/html", body="<body>"))
    page.context.grant_permissions(["local-network-access"])
    return open_origin


@pytest.fixture
def open_expiring_app(page, create_token, open_app):
    """Return a function that signs in as `user` and returns a function that expires that token.

    A short-lived token can expire before a busy machine has signed in, so the test triggers the expiry.
    """

    def open_as_user(user):
        # A non-default lifetime distinguishes this token from one created later in the same second.
        token, expired_token = create_token(user, expires_in=7200), create_token(user, expires_in=-3600)

        def substitute_expired_token(route):
            headers = route.request.headers
            if headers.get("authorization") == f"Bearer {token}":
                headers["authorization"] = f"Bearer {expired_token}"
            route.continue_(headers=headers)

        def expire_token():
            page.route("**/v1/**", substitute_expired_token)
            # The API ends a stream at its token's expiry. This event ends it in the client instead.
            page.evaluate("dispatchEvent(new Event('offline'))")

        open_app(user, token=token)
        return expire_token

    return open_as_user


def test_pages_have_strict_csp_and_unknown_static_paths_are_rejected(bellwire):
    api = bellwire.api()
    for path in ("/app", "/app/reminders", "/console", "/static/app/index.html"):
        policy = api.get(path).raise_for_status().headers["Content-Security-Policy"]
        assert policy.startswith("default-src 'none'; script-src 'self';")
        assert policy.endswith(f"frame-ancestors {bellwire.stack.emulator_url}")
        assert "unsafe" not in policy
    for name in ("missing.js", "..%2Fpages.py", "app/..%2F..%2Fpages.py", "app", "app/", "%2E%2E", "%00"):
        assert api.get(f"/static/{name}").status_code in (404, 422)


@pytest.mark.parametrize("name", ["elements.js", "reminders.js", "settings.js", "icons.js", "theme.css"])
def test_documented_static_url_is_served(bellwire, name):
    assert bellwire.api().get(f"/static/{name}").status_code == 200


def test_sign_in_rejects_invalid_token_and_normalizes_pasted_token(
    page, bellwire, create_token, sign_in, check_accessibility
):
    page.goto(f"{bellwire.stack.api_url}/app")
    sign_in("nonsense")
    expect(page.get_by_role("dialog")).to_contain_text("has expired or is not valid")
    check_accessibility(page)
    sign_in(f" Bearer {create_token('alice')} ")
    expect(page.get_by_text("Nothing here yet")).to_be_visible()
    page.emulate_media(color_scheme="dark")
    check_accessibility(page)


def test_expired_token_prompts_for_sign_in_and_refetches(
    page, bellwire, open_expiring_app, create_token, sign_in
):
    expire_token = open_expiring_app("alice")
    expect(page.get_by_text("Nothing here yet")).to_be_visible()
    expire_token()
    expect(page.get_by_role("dialog")).to_contain_text("Sign in again")
    send_notification(bellwire, "While you were away")
    sign_in(create_token("alice"))
    expect(page.locator("bellwire-inbox .title")).to_have_text(["While you were away"])
    expect(page.locator("#connection")).to_be_empty()


def test_sign_in_with_stream_still_open_restores_page(open_app, create_token, sign_in):
    page = open_app("alice", "/app/elsewhere")
    page.route("**/v1/me", lambda route: route.fulfill(status=401, json={}), times=1)
    page.get_by_role("link", name="Settings").click()
    sign_in(create_token("alice"))
    expect(page.get_by_label("Time zone")).to_be_visible()
    expect(page.locator("#connection")).to_be_empty()


def test_sign_in_as_other_user_discards_previous_data_and_requests(
    page, bellwire, open_expiring_app, create_token, sign_in
):
    send_notification(bellwire, "Private")
    expire_token = open_expiring_app("alice")
    expect(page.get_by_text("Private")).to_be_visible()
    expire_token()
    expect(page.get_by_role("dialog")).to_contain_text("Sign in again")
    expect(page.get_by_text("Private")).to_be_hidden()
    page.evaluate(
        """import("/static/common/client.js").then(({ client }) => {
               client.request("POST", "/v1/schedule", { in: "1h" });
           })"""
    )
    with page.expect_event("load"):
        sign_in(create_token("bob"))
    sign_in(create_token("bob"))
    expect(page.locator("body")).to_have_attribute("data-state", "live")
    expect(page.get_by_text("Private")).to_have_count(0)
    assert bellwire.sql("select id from bellwire.entries") == []


def test_lost_connection_shows_notice_and_refetches_on_reconnect(bellwire, open_app):
    page = open_app("alice", "/app/elsewhere")
    page.context.set_offline(True)
    expect(page.locator("#connection")).to_contain_text("Connection lost")
    page.get_by_role("link", name="Inbox").click()
    expect(page.get_by_text("The inbox could not be updated")).to_be_visible()
    send_notification(bellwire, "Missed")
    page.context.set_offline(False)
    expect(page.locator("bellwire-inbox .title")).to_have_text(["Missed"])
    expect(page.locator("#connection")).to_be_empty()
    expect(page.get_by_text("The inbox could not be updated")).to_be_hidden()


def test_idle_stream_reconnects_after_timeout(page, open_app):
    page.clock.install()
    open_app("alice")
    expect(page.get_by_text("Nothing here yet")).to_be_visible()
    with page.expect_response("**/v1/stream") as stream_response:
        page.clock.fast_forward(41_000)
    assert stream_response.value.ok


def test_allowed_opener_supplies_tokens_and_links(page, bellwire, create_token, open_host_page):
    send_notification(bellwire, "Hello")
    open_host_page(bellwire.stack.emulator_url)
    page.evaluate("addEventListener('message', ({source}) => { window.app = source })")
    tokens = [create_token("alice", expires_in=-3600), create_token("alice")]
    with page.expect_popup() as popup:
        page.evaluate(OPEN_WITH_TOKENS_SCRIPT, [f"{bellwire.stack.api_url}/app", tokens])
    expect(popup.value.locator("bellwire-inbox .title")).to_have_text(["Hello"])
    page.evaluate("app.postMessage({type: 'bellwire:open', link: '/orders/7?tab=map'}, '*')")
    expect(popup.value.get_by_role("main")).to_contain_text("/orders/7?tab=map")


def test_token_from_disallowed_origin_is_ignored(page, bellwire, create_token, open_host_page):
    open_host_page(bellwire.stack.emulator_url.replace("127.0.0.1", "localhost"))
    with page.expect_popup() as popup:
        page.evaluate(OPEN_WITH_TOKENS_SCRIPT, [f"{bellwire.stack.api_url}/app", [create_token("alice")]])
    expect(popup.value.get_by_role("dialog")).to_be_visible()
    assert popup.value.locator("body").get_attribute("data-state") is None


def test_documented_embedding_works_cross_origin(page, bellwire, create_token, open_host_page, examples):
    example = examples("docs/web.md", "Embedding the elements")
    open_host_page(bellwire.stack.emulator_url)
    page.set_content(example["html"][0])
    page.add_style_tag(content=examples("docs/web.md", "Looks")["css"][0])
    app_script = "const auth = {getToken: async () => token}; window.router = [];"
    page.evaluate(
        f"async ([API, token]) => {{ {app_script} {example['js'][0]} }}",
        [bellwire.stack.api_url, create_token("alice")],
    )
    expect(page.get_by_text("Nothing here yet")).to_be_visible()
    page.locator("bellwire-inbox").evaluate("(inbox) => { inbox.hidden = true }")
    send_notification(bellwire, "Shipped")
    expect(page.locator("bellwire-badge .badge")).to_have_text("1 unread")
    expect(page.locator("bellwire-badge .badge")).to_have_css("background-color", "rgb(102, 51, 153)")
    page.get_by_role("button", name="Review").click()
    assert page.evaluate("router") == ["/orders/42"]
