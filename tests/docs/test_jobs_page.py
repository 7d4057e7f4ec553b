"""The examples of docs/jobs.md, run verbatim."""

import json
import threading
from types import SimpleNamespace

import pytest
from flask import request
from werkzeug.serving import make_server

PAGE = "docs/jobs.md"


@pytest.fixture
def app(bellwire, examples, monkeypatch, tmp_path):
    """The page's Python example served on loopback, with all of the page's TOML applied."""
    monkeypatch.setenv("BELLWIRE_WEBHOOK_SECRET", bellwire.stack.webhook_secret)
    namespace = {
        "__name__": "app",
        "index_folder": lambda workspace, folder, depth: f"{workspace} {folder} {depth}",
        "answer": lambda user_id, question: f"{user_id}: {question}",
    }
    exec(examples(PAGE)["python"][0], namespace)
    server = make_server("127.0.0.1", 0, namespace["app"])
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    config = tmp_path / "bellwire.toml"
    toml = "".join(examples(PAGE)["toml"]).replace("https://app.example", f"http://127.0.0.1:{server.port}")
    config.write_text(toml, encoding="utf-8")
    bellwire.migrate(config)
    yield SimpleNamespace(flask=namespace["app"], webhook=namespace["webhook"])
    server.shutdown()


def test_job_and_prompt_examples_produce_pushes(app, bellwire, examples):
    assert app.flask.test_client().post("/hooks/refresh", json={}).status_code == 401
    bellwire.register("ana")
    user_headers = {"Bellwire-User": "ana", "Bellwire-Workspace": "acme"}
    for entry in examples(PAGE, "A first job")["json"]:
        bellwire.api().post("/v1/schedule", json=json.loads(entry), headers=user_headers).raise_for_status()
    bellwire.run(74 * 3600)
    assert {push.body for push in bellwire.pushes()} == {
        "acme /srv/acme/code changed files indexed",
        "ana: Summarise what I worked on today",
    }


def test_webhook_body_matches_documented_example(app, bellwire, examples):
    bodies = []

    @app.flask.post("/hooks/orders")
    def record_order():
        bodies.append(app.webhook.verify(request.get_data(), dict(request.headers)))
        return ""

    bellwire.sql("""select bellwire.notify('ana', 'order_paid', '{"order_id": 42}')""")
    bellwire.settle()
    [body], [documented_body] = bodies, examples(PAGE, "Webhooks for notification types")["json"]
    assert body == json.loads(documented_body) | {"id": body["id"], "timestamp": body["timestamp"]}
