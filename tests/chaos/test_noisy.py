import threading
from math import inf
from random import Random
from types import SimpleNamespace

import pytest
from chaos.fcm_server import FcmServer, Push
from chaos.noisy import bystanders, scenarios
from chaos.noisy.checks import Latencies, Outcome, check_exactly_once, check_latencies, check_outcome
from chaos.noisy.context import Context
from chaos.noisy.runner import report_scenario
from chaos.noisy.scenarios import FULL, SHORT
from chaos.webhook_server import WebhookServer


@pytest.fixture
def context(db):
    """A context with a database but no workers. Every wait times out immediately."""
    db.configure(types={"note": {"title": "{{ label }}"}})
    environment = SimpleNamespace(fcm=FcmServer(0), webhook_server=WebhookServer(0))
    return Context("noisy", environment, db.engine, threading.Event(), SHORT._replace(timeout_seconds=0), 1)


def test_latencies_percentile_is_nearest_rank():
    latencies = Latencies(list(range(200, 0, -1)))
    assert [latencies.get_percentile(percent) for percent in (50, 99, 100)] == [100, 198, 200]


@pytest.mark.parametrize(
    ("seconds", "passes_full", "passes_short"),
    [
        ([0.999] * 100, True, True),
        ([0.01] * 99 + [9], True, True),
        ([0.01] * 98 + [1] * 2, False, True),
        ([0.01] * 98 + [5.1] * 2, False, False),
        ([0.01] * 999 + [inf], False, False),
        ([], False, False),
    ],
)
def test_check_latencies_applies_the_limit_of_each_size(seconds, passes_full, passes_short):
    results = [
        not check_latencies("push", Latencies(seconds), size.p99_limit_seconds) for size in (FULL, SHORT)
    ]
    assert results == [passes_full, passes_short]


@pytest.mark.parametrize("size", [FULL, SHORT])
def test_size_blocks_for_longer_than_its_latency_limit(size):
    assert size.block_seconds > size.p99_limit_seconds


@pytest.mark.parametrize(
    ("actual", "failures"),
    [
        ("a", []),
        ("ab", []),
        ("b", ["Missing pushes: 1, such as a"]),
        ("aabb", ["Duplicate pushes: 2, such as a"]),
        ("ac", ["Unexpected pushes: 1, such as c"]),
    ],
)
def test_check_exactly_once_reports_each_difference(actual, failures):
    assert check_exactly_once("pushes", actual, ["a"], optional=["b"]) == failures


@pytest.mark.parametrize(
    ("rows", "is_accepted"),
    [
        ([("a", "sent", None)], True),
        ([("a", "failed", "too long")], True),
        ([("a", "failed", None)], False),
        ([("a", "pending", "503")], False),
        ([("a", "sent", None)] * 2, False),
        ([("b", "sent", None)], False),
    ],
)
def test_check_outcome_requires_one_final_row_with_a_cause(rows, is_accepted):
    assert (not check_outcome("a", [Outcome(*row) for row in rows], ("sent", "failed"))) == is_accepted


def test_report_scenario_fails_for_a_loss_or_an_error(capsys):
    assert report_scenario({"push": Latencies([0.01, 0.5])}, ["note"], [], 1)
    assert "| push | 2 | 10 | 500 | 500 | 0 |" in capsys.readouterr().out
    assert not report_scenario({"push": Latencies([0.01, inf])}, [], [], 1)
    assert "| push | 2 | 10 | inf | inf | 1 |" in capsys.readouterr().out
    assert not report_scenario({}, [], ["40P01", "40P01"], 1)
    assert "40P01 (2 times)" in capsys.readouterr().out


def test_generate_transaction_locks_rows_in_order_and_shares_keys():
    transactions = [scenarios.generate_transaction(Random(n), n, ["a", "b"]) for n in range(50)]
    for calls in transactions:
        first, second = (call.parameters["id"] for call in calls if call.query_name == "lock_app_row")
        assert first < second
    assert {calls[0].query_name for calls in transactions} == {
        "notify",
        "cancel",
        "mark_read",
        "lock_app_row",
    }
    labels = [{call.parameters.get("label") for call in calls} - {None} for calls in transactions]
    assert sum(map(len, labels)) > 2 * len(set().union(*labels))


def test_verify_pushes_with_a_pending_delivery_records_a_timeout(context):
    item = context.create_item(1, context.create_user())
    context.insert_notifications([item])
    with context.record_errors():
        context.verify_pushes([item])
    [failure] = context.failures
    assert failure.startswith("TimeoutError")


def test_verify_pushes_with_another_users_token_fails(context):
    context.environment.fcm.accepted_pushes.append(Push("noisy-1 noisy-2", "ana", "1", 0))
    context.verify_pushes([context.create_item(1, "ana"), context.create_item(2, "bo")])
    assert context.failures == [
        "Missing pushes: 1, such as noisy-2 to bo",
        "Unexpected pushes: 1, such as noisy-2 to ana",
    ]


def test_bystanders_undelivered_push_is_lost(context, monkeypatch):
    monkeypatch.setattr(bystanders, "LOSS_TIMEOUT_SECONDS", 0)
    inserted = threading.Event()
    monkeypatch.setattr(context, "insert_notifications", lambda items: inserted.set())
    workload = bystanders.Bystanders(context, ["push"])
    with workload.run_workload():
        assert inserted.wait(10)
    latencies = workload.collect_latencies()["push"]
    assert latencies.lost_count == len(latencies.seconds) > 0


def test_bystanders_operation_added_by_a_scenario_is_measured_and_checked_for_duplicates(context):
    workload = bystanders.Bystanders(context, [])
    context.bystander_starts["timer"] = {"bystander-noisy-1": 100}
    context.environment.fcm.accepted_pushes += [Push("bystander-noisy-1", "ana", "1", 107)] * 2
    assert workload.collect_latencies() == {"timer": Latencies([7])}
    assert context.failures == ["Duplicate bystander deliveries: 1, such as bystander-noisy-1"]


def test_find_remaining_rows_reports_tables_until_the_user_is_erased(context):
    user_id = context.create_user()
    context.insert_notifications([context.create_item(1, user_id)])
    assert sorted(scenarios.find_remaining_rows(context)) == [
        "Rows that remain in bellwire.devices: 1",
        "Rows that remain in bellwire.notifications: 1",
    ]
    context.execute_sql(scenarios.SQL["forget_user"], user_id=user_id)
    assert scenarios.find_remaining_rows(context) == []
