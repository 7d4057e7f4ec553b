"""The routes and fields that the Dart snippets of docs/flutter.md use. The snippets are not run."""

import re

import pytest

CALL_PATTERN = re.compile(r"call\('(\w+)', '(.+?)'(?:, \{(.*?)\})?\)")


@pytest.fixture
def dart_source(examples):
    return "".join(examples("docs/flutter.md")["dart"])


def collect_field_names(document, node):
    """Return the property names in `node` of the OpenAPI `document`, following references."""
    if isinstance(node, list):
        return {name for child in node for name in collect_field_names(document, child)}
    if not isinstance(node, dict):
        return set()
    if "$ref" in node:
        return collect_field_names(
            document, document["components"]["schemas"][node["$ref"].rpartition("/")[2]]
        )
    return set(node.get("properties") or collect_field_names(document, list(node.values())))


def test_snippet_routes_and_fields_exist_in_openapi_document(bellwire, dart_source):
    document = bellwire.api().get("/openapi.json").json()
    paths = {re.sub(r"\{\w+\}", "*", path): methods for path, methods in document["paths"].items()}
    calls = CALL_PATTERN.findall(dart_source)
    assert len(calls) == dart_source.count("await call(") > 0
    response_fields = set()
    for method, path, body in calls:
        operation = paths[re.sub(r"\$\{.*?\}|\$\w+", "*", path)][method.lower()]
        assert set(re.findall(r"'(\w+)':", body)) <= collect_field_names(
            document, operation.get("requestBody")
        ), path
        if method == "GET":
            response_fields |= collect_field_names(document, operation["responses"]["200"])
    used_fields = set(re.findall(r"(?<!\.data)(?<!\.headers)\['(\w+)'\]", dart_source))
    assert used_fields
    assert used_fields <= response_fields


def test_pushes_contain_data_keys_and_category_used_by_snippets(bellwire, dart_source, examples):
    bellwire.register("ada", platform="ios")
    bellwire.api("ada").post("/v1/schedule", json={"kind": "timer", "title": "Tea", "in": "1m"})
    bellwire.run(61)
    bellwire.sql("""select bellwire.notify('ada', 'message', '{"title": "Hello", "link": "/hello"}')""")
    timer, message = bellwire.wait_for_pushes(2)
    assert set(re.findall(r"\.data\['(\w+)'\]", dart_source)) == {*timer.data, *message.data} - {"type"}
    assert timer.message["apns"]["payload"]["aps"]["category"] in examples("docs/flutter.md")["swift"][0]


def test_snippets_set_foreground_badge_and_background_handler(dart_source):
    assert "setForegroundNotificationPresentationOptions(badge: true)" in dart_source
    [handler] = re.findall(r"FirebaseMessaging\.onBackgroundMessage\((\w+)\)", dart_source)
    assert f"\n@pragma('vm:entry-point')\nFuture<void> {handler}(RemoteMessage" in dart_source
