"""The examples of the README and the reference pages, run verbatim."""

import os
import re
import subprocess
from itertools import islice
from pathlib import Path
from uuid import uuid4

from bellwire.config.settings import Settings

ROOT = Path(__file__).parents[2]


def execute_scripts(bellwire, scripts):
    with bellwire.engine.begin() as db:
        for script in scripts:
            db.exec_driver_sql(script)


def test_readme_example_delivers_push(bellwire, examples):
    bellwire.register("user-1")
    execute_scripts(bellwire, examples("README.md")["sql"])
    [push] = bellwire.wait_for_pushes(1)
    assert (push.title, push.data["link"]) == ("Your order has shipped", "/orders/42")


def test_trigger_example_notifies_once(bellwire, examples):
    customer = str(uuid4())
    bellwire.register(customer)
    for heading in ("Notifying from a trigger", "Granting access"):
        execute_scripts(bellwire, examples("docs/sql.md", heading)["sql"])
    bellwire.sql("alter function notify_shipped owner to notifier")
    bellwire.sql("insert into orders values (7, :id, 'shipped'), (8, null, 'shipped')", id=customer)
    bellwire.sql("update orders set status = 'shipped'")
    execute_scripts(
        bellwire,
        ["drop table orders; drop function notify_shipped; drop owned by notifier; drop role notifier"],
    )
    bellwire.settle()
    assert [push.data["link"] for push in bellwire.pushes()] == ["/orders/7"]


def test_device_import_and_python_examples_deliver_push(bellwire, examples):
    execute_scripts(bellwire, examples("docs/sql.md", "Importing devices")["sql"])
    namespace = {"database_url": bellwire.stack.database_url}
    exec(examples("docs/sql.md", "From Python")["python"][0], namespace)
    namespace["engine"].dispose()
    assert [(push.token, push.title) for push in bellwire.wait_for_pushes(1)] == [("phone-1", "Welcome")]
    assert bellwire.sql("select user_id from bellwire.devices where token = 'phone-2'") == [("user-2",)]


def test_type_example_omits_address_from_push(bellwire, examples, tmp_path):
    config = tmp_path / "bellwire.toml"
    config.write_text(examples("docs/types.md", "Notification types")["toml"][0], encoding="utf-8")
    bellwire.migrate(config)
    bellwire.register("u")
    data = {"order_id": 7, "carrier": "Post", "address": "1 High Street"}
    bellwire.api().post("/v1/send", json={"user_ids": ["u"], "type": "order_shipped", "data": data})
    [push] = bellwire.wait_for_pushes(1)
    [item] = bellwire.api("u").get("/v1/notifications").json()
    assert (push.body, push.data["order_id"]) == ("Tap to track it", "7")
    assert "High Street" in item["body"]
    assert "High Street" not in str(push.message)


def test_stream_output_matches_documented_example(bellwire, examples):
    blocks = examples("docs/stream.md")
    token = bellwire.api("ada").headers["Authorization"].split()[1]
    env = {"PATH": os.environ["PATH"], "API": bellwire.stack.api_url, "JWT": token}
    with subprocess.Popen(["sh", "-c", f"exec {blocks['sh'][0]}"], env=env, stdout=subprocess.PIPE) as curl:
        first_lines = [line.decode().rstrip() for line in islice(curl.stdout, 2)]
        curl.kill()
    assert first_lines == blocks["text"][0].splitlines()


def test_every_setting_is_documented():
    manual = "".join(page.read_text(encoding="utf-8") for page in ROOT.glob("docs/*.md"))
    dev_only_settings = {"emulator_url"}
    assert {name for name in Settings.model_fields if f"{name.upper()}`" not in manual} <= dev_only_settings


def test_relative_links_and_anchors_resolve():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*/*.md")]:
        for path, anchor in re.findall(
            r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")
        ):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name} links to {path}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
                slugs = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
                assert anchor in slugs, f"{page.name} links to {path}#{anchor}"
