"""The user's time zone and user deletion, on the emulated stack."""


def test_user_timezone_is_set_kept_and_cleared(bellwire):
    client = bellwire.api("ana")
    assert client.get("/v1/me").json()["time_zone"] is None
    assert client.patch("/v1/me", json={"time_zone": " europe/berlin"}).json()["time_zone"] == "Europe/Berlin"
    assert client.patch("/v1/me", json={"time_zone": "Mars"}).json()["field"] == "time_zone"
    assert client.patch("/v1/me", json={}).json()["time_zone"] == "Europe/Berlin"
    assert bellwire.api("ben").get("/v1/me").json()["time_zone"] is None
    assert client.patch("/v1/me", json={"time_zone": None}).json()["time_zone"] is None


def test_user_put_and_delete_require_service_key(bellwire):
    client, service_client, path = bellwire.api("org/ana"), bellwire.api(), "/v1/users/org%2Fana"
    assert [client.request(method, path, json={}).status_code for method in ("PUT", "DELETE")] == [403, 403]
    assert service_client.put(path, json={"time_zone": "Asia/Tokyo"}).status_code == 200
    assert client.post("/v1/schedule", json={"in": "1m"}).json()["time_zone"] == "Asia/Tokyo"
    bellwire.api("ben").post("/v1/schedule", json={"in": "1m"})
    bellwire.run(61)

    assert service_client.delete(path).status_code == 204
    assert client.get("/v1/me").json()["time_zone"] is None
    for table in ("entries", "firings", "inbox"):
        assert bellwire.sql(f"select user_id from bellwire.{table}") == [("ben",)]


def test_inbox_renders_times_in_user_timezone(bellwire, tmp_path):
    config = tmp_path / "bellwire.toml"
    config.write_text('[types.flight]\ntitle = "{{ leaves | local }}"')
    bellwire.migrate(config)
    client = bellwire.api("ana")
    client.patch("/v1/me", json={"time_zone": "Asia/Tokyo"})
    bellwire.sql("select bellwire.notify('ana', 'flight', :data)", data='{"leaves": "2040-01-01T01:30:00Z"}')
    assert "10:30" in client.get("/v1/notifications").json()[0]["title"]
