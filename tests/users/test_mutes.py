from typer.testing import CliRunner

from bellwire_cli.main import app


def list_inbox_titles(ana):
    return sorted(item["title"] for item in ana.get_json("notifications"))


def test_push_mute_affects_only_its_channel_type_and_user(bellwire, ana):
    ben_token = bellwire.register("ben")
    ana.update_settings(muted={"comment": ["push"]})
    ana.send_notification("comment")
    ana.send_notification("message")
    ana.send_notification("comment", user="ben")
    assert (ana.list_push_titles(), list_inbox_titles(ana)) == (["message"], ["comment", "message"])
    assert len(bellwire.pushes(ben_token)) == 1
    env = {"BELLWIRE_DATABASE_URL": bellwire.stack.database_url}
    assert "the user has muted it" in CliRunner().invoke(app, ["explain", "ana"], env=env).stdout

    ana.update_settings(muted=None)
    ana.send_notification("comment", title="later")
    assert ana.list_push_titles() == ["later", "message"]


def test_inbox_mute_hides_items_until_removed(ana):
    ana.update_settings(muted={"comment": ["inbox"]})
    ana.send_notification("comment")
    assert (ana.list_push_titles(), list_inbox_titles(ana), ana.get_json("notifications/unread")) == (
        ["comment"],
        [],
        {"count": 0},
    )
    ana.update_settings(muted={})
    assert (list_inbox_titles(ana), ana.get_json("notifications/unread")) == (["comment"], {"count": 1})


def test_explain_reports_muted_inbox(ana):
    ana.update_settings(muted={"comment": ["inbox"]})
    assert "muted" in ana.explain_channel(ana.send_notification("comment"), "inbox")


def test_muted_subject_reaches_only_inbox(ana):
    ana.update_settings(muted_subjects=["chat:1"])
    muted = ana.send_notification("comment", ", subject => 'chat:1'", "one")
    ana.send_notification("comment", ", subject => 'chat:10'", "ten")
    assert (ana.list_push_titles(), list_inbox_titles(ana)) == (["ten"], ["one", "ten"])
    assert "muted" in ana.explain_channel(muted)


def test_only_immutable_type_bypasses_mutes(ana):
    ana.update_settings(muted={"*": ["inbox", "push"]}, muted_subjects=["order:1"])
    ana.send_notification("comment")
    ana.send_notification("alarm")
    ana.send_notification("receipt", ", subject => 'order:1'")
    assert ana.list_push_titles() == list_inbox_titles(ana) == ["receipt"]


def test_mute_skips_pending_delivery(bellwire, ana):
    pending = ana.send_notification("comment", ", send_at => bellwire.now() + interval '10 minutes'")
    ana.update_settings(muted={"comment": ["push"]})
    bellwire.run(601)
    assert ana.list_push_titles() == []
    assert "muted" in ana.explain_channel(pending)
