"""Concurrent transactions that use one dedupe key never wait, and give one item and one delivery."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import text
from tests.support.fakes import drain_queue

import bellwire
from bellwire.notifications import inbox


@pytest.fixture(autouse=True)
def types(db):
    both = {"title": "{{ title }}", "channels": ["inbox", "push", "email"]}
    db.configure(types={"both": both, "quiet": {"title": "{{ title }}", "channels": ["inbox"]}})
    db.register("u1", "phone")
    db.sql("insert into bellwire.users (user_id, email) values ('u1', 'u1@example.com')")


def notify(connection, title, type="both", subject=None, key="key"):
    connection.execute(text("set local lock_timeout = '1ms'"))
    return bellwire.notify(connection, "u1", type, {"title": title}, dedupe_key=key, subject=subject)


def drain(db, channel):
    """Return the titles that were sent. A second round sends a winner that the first one released."""
    titles = []
    for _ in range(2):
        titles += [message[0] for message in drain_queue(db.get_repository(f"{channel}.normal")).messages]
        db.advance(1)
    return titles


@pytest.mark.parametrize("subject", [None, "subject"])
def test_first_holder_that_commits_late_adds_nothing(db, subject):
    with db.engine.begin() as first:
        notify(first, "first", subject=subject)
        with db.engine.begin() as second:
            notify(second, "second", subject=subject)
        assert drain(db, "push") == ["second"]
    assert db.inbox() == ["second"]
    assert (drain(db, "email"), drain(db, "push")) == (["second"], [])
    assert db.outbox("status") == [("sent",)] * 2


@pytest.mark.parametrize("subject", [None, "subject"])
def test_first_holder_wins_if_both_commit_before_a_claim(db, subject):
    with db.engine.begin() as first, db.engine.begin() as second:
        notify(first, "first", subject=subject)
        notify(second, "second", subject=subject)
    assert db.inbox() == ["first"]
    assert (drain(db, "push"), drain(db, "email")) == (["first"], ["first"])


def test_second_holder_is_sent_if_the_first_rolls_back(db):
    with db.engine.connect() as first:
        notify(first, "first")
        with db.engine.begin() as second:
            notify(second, "second")
    assert (db.inbox(), drain(db, "push")) == (["second"], ["second"])


def test_inbox_only_duplicate_stays_hidden_and_is_not_announced(db):
    with db.engine.begin() as first:
        first_id = notify(first, "first", "quiet")
        with db.engine.begin() as second:
            notify(second, "second", "quiet")
    with db.engine.begin() as connection:
        assert inbox.count_unread(connection, "u1") == 1
        assert inbox.get_items_by_ids(connection, [first_id]) == []
        inbox.mark_seen(connection, "u1")
        assert inbox.count_unread(connection, "u1") == 0


def test_item_that_the_user_has_seen_is_not_displaced_by_a_late_duplicate(db):
    with db.engine.begin() as first:
        notify(first, "first", "quiet")
        with db.engine.begin() as second:
            notify(second, "second", "quiet")
            inbox.mark_seen(second, "u1")
    assert db.sql("select data ->> 'title', unread from bellwire.inbox") == [("second", False)]


def test_racing_writers_and_workers_send_each_key_once_per_channel(db):
    keys = [str(key) for key in range(40)]

    def write_keys(seed):
        rng = random.Random(seed)
        for start in range(0, len(keys), 4):
            with db.engine.begin() as connection:
                for key in rng.sample(keys[start : start + 4], 4):
                    bellwire.notify(connection, "u1", "both", {"title": key}, dedupe_key=key)

    def send_until_done(channel):
        titles, pending = [], "select count(*) from bellwire.outbox where status = 'pending'"
        while not all(writer.done() for writer in writers) or db.value(pending):
            provider = drain_queue(db.get_repository(f"{channel}.normal"), batch_size=3)
            titles += [(channel, message[0]) for message in provider.messages]
        return titles

    with ThreadPoolExecutor(6) as executor:
        writers = [executor.submit(write_keys, seed) for seed in range(3)]
        sent = [
            each for titles in executor.map(send_until_done, ["push", "push", "email"]) for each in titles
        ]
    assert [writer.exception() for writer in writers] == [None] * 3
    assert sorted(sent) == sorted((channel, key) for channel in ("push", "email") for key in keys)
    assert sorted(db.inbox()) == sorted(keys)
