"""Fixtures that run Chromium against the local stack. Requests to external hosts are forbidden."""

from urllib.parse import urlsplit

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect, sync_playwright

WAIT_TIMEOUT_MS = 15_000
CHROMIUM_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
]

expect.set_options(timeout=WAIT_TIMEOUT_MS)


# Playwright keeps an event loop running in this thread, which would break later tests that start their own.
@pytest.fixture(scope="module")
def browser(system_program):
    executable = system_program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=CHROMIUM_FLAGS)


@pytest.fixture
def context_options():
    """Return extra browser context options. Override in a module to set the time zone or viewport."""
    return {}


@pytest.fixture
def page(browser, bellwire, context_options):
    """Yield a page, and fail the test on a script error, a CSP violation or an external request."""
    default_options = {"locale": "en-US", "timezone_id": "UTC", "reduced_motion": "reduce"}
    context = browser.new_context(**default_options | context_options)
    context.set_default_timeout(WAIT_TIMEOUT_MS)
    errors = []

    def record_console_error(message):
        # Chromium logs every API error response and lost connection, which tests cause on purpose.
        is_api_error = (
            message.text.startswith("Failed to load resource") and "/v1/" in message.location["url"]
        )
        if message.type == "error" and not is_api_error and "ERR_INTERNET_DISCONNECTED" not in message.text:
            errors.append(f"{message.text} ({message.location['url']})")

    def record_external_request(request):
        if urlsplit(request.url).hostname not in ("127.0.0.1", "localhost", None):
            errors.append(f"Request to {request.url}")

    context.on("console", record_console_error)
    context.on("request", record_external_request)
    context.on("weberror", lambda error: errors.append(str(error.error)))
    yield context.new_page()
    context.close()
    assert not errors


@pytest.fixture
def create_token(bellwire):
    def request_token(user, **options):
        return bellwire.emulator.post("/tokens", json={"user_id": user, **options}).json()["token"]

    return request_token


@pytest.fixture
def sign_in(page):
    def submit_token(token, label="Access token"):
        page.get_by_label(label).fill(token)
        page.get_by_role("button", name="Sign in").click()

    return submit_token


@pytest.fixture
def open_app(page, bellwire, create_token, sign_in):
    """Return a function that signs in as `user` and returns the page once its stream is open."""

    def open_as_user(user, path="/app", token=None):
        page.goto(bellwire.stack.api_url + path)
        sign_in(token or create_token(user))
        expect(page.locator("body")).to_have_attribute("data-state", "live")
        return page

    return open_as_user


@pytest.fixture(scope="session")
def check_accessibility():
    axe = Axe()

    def assert_no_violations(page):
        # With `preload`, axe fetches style sheets in a way that the CSP can block.
        results = axe.run(page, options={"resultTypes": ["violations"], "preload": False}).response
        violations = [
            violation for violation in results["violations"] if violation["impact"] in ("serious", "critical")
        ]
        assert not [
            (violation["id"], node["html"], node["failureSummary"])
            for violation in violations
            for node in violation["nodes"]
        ]

    return assert_no_violations
