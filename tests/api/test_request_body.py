"""Fractions in a request body, which the parser returns as a subclass of float."""


def test_fraction_is_accepted_as_duration_and_job_argument(bellwire, tmp_path):
    config = tmp_path / "bellwire.toml"
    config.write_text('[jobs.scale]\nurl = "https://app.example/scale"\nargs.factor.type = "number"')
    bellwire.migrate(config)
    body = '{"kind": "job", "title": "A", "in": 90.50, "job": {"name": "scale", "args": {"factor": 1.50}}}'
    response = bellwire.api("alice").post("/v1/schedule", content=body, headers={"Idempotency-Key": "scale"})
    assert response.status_code == 201, response.text
    assert response.json()["job"]["args"] == {"factor": 1.5}
