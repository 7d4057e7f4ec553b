import pytest
from hypothesis import given
from hypothesis import strategies as st
from tests.support.fakes import RETRY_POLICY, make_delivery

from bellwire.channels.models import SendResult
from bellwire.delivery.retry import compute_final_status
from bellwire.notifications.reasons import Reason


@pytest.mark.parametrize(
    ("attempts", "low", "high"),
    [(1, 10, 12), (2, 20, 24), (3, 40, 48), (4, 80, 96), (5, 160, 192), (6, 240, 300), (10_000, 240, 300)],
)
def test_delay_doubles_up_to_the_maximum_with_jitter(attempts, low, high):
    delays = {RETRY_POLICY.compute_delay(attempts) for _ in range(20)}
    assert len(delays) == 20
    assert low <= min(delays) and max(delays) <= high


@given(st.integers(1, 10_000), st.floats(0, 7200))
def test_delay_is_at_least_retry_after(attempts, retry_after):
    assert RETRY_POLICY.compute_delay(attempts, retry_after) >= max(10, retry_after)


@pytest.mark.parametrize(
    ("outcomes", "age_seconds", "status", "error"),
    [
        (["sent", "gone: 404"], 0, "sent", None),
        (["sent", "retry: 503"], 0, "pending", "503"),
        (["failed: 401", "retry: 503"], 0, "pending", "503"),
        (["sent", "retry: 503"], 3600, "failed", "503"),
        (["sent", "failed: 401: bad key"], 0, "failed", "401: bad key"),
        (["gone: 404"], 0, "skipped", "404"),
    ],
)
def test_final_status_combines_the_results_of_all_targets(outcomes, age_seconds, status, error):
    results = dict(enumerate(map(SendResult.parse, outcomes)))
    assert [result.serialize() for result in results.values()] == outcomes
    delivery = make_delivery(results=results, age_seconds=age_seconds)
    assert compute_final_status(delivery, RETRY_POLICY, Reason.NO_DEVICES)[:3] == (status, None, error)
