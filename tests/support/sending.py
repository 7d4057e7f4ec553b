"""Helpers for tests that send through the `bellwire` fixture."""


def apply_config(bellwire, directory, toml):
    path = directory / "bellwire.toml"
    path.write_text(toml, encoding="utf-8")
    bellwire.migrate(path)


def send_notification(bellwire, type="message", subject=None, **data):
    """Send to user "u", wait for all due deliveries, and return the notification's id."""
    body = {"user_ids": ["u"], "type": type, "data": data, "subject": subject}
    bellwire.api().post("/v1/send", json=body).raise_for_status()
    bellwire.settle()
    return bellwire.sql("select max(id) from bellwire.notifications where type = :type", type=type)[0][0]
