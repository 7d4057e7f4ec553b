"""The playground's mail panel and the unsubscribe page, in Chromium."""

from playwright.sync_api import expect


def test_mail_renders_in_sandbox_and_link_unsubscribes(bellwire, page, check_accessibility, tmp_path):
    config = (
        '[types.offer]\ntitle = "{{ title }}"\nbody = "Until Friday."\nlink = "/sale"\nchannels = ["email"]'
    )
    (tmp_path / "bellwire.toml").write_text(config)
    bellwire.migrate(tmp_path / "bellwire.toml")
    bellwire.api().put("/v1/users/ada", json={"email": "ada@example.com"}).raise_for_status()
    bellwire.sql("""select bellwire.notify('ada', 'offer', '{"title": "<b>Half</b> price"}')""")
    page.goto(bellwire.stack.emulator_url)
    frame = page.get_by_title("E-mail to ada@example.com")
    expect(frame).to_have_attribute("sandbox", "")
    expect(frame.content_frame.get_by_role("heading")).to_have_text("<b>Half</b> price")
    page.goto(page.get_by_role("link", name="Open its unsubscribe page").get_attribute("href"))
    check_accessibility(page)
    page.get_by_role("button", name="Unsubscribe").click()
    expect(page.get_by_role("heading")).to_have_text("You are unsubscribed")
    assert bellwire.api("ada").get("/v1/me").json()["muted"] == {"offer": ["email"]}
