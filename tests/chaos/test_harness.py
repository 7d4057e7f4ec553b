import json
import re
from collections import Counter
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path

import httpx
import pytest
from chaos import faults
from chaos.checker import EXPECTED_VIOLATIONS, Invariant
from chaos.fcm_server import run_fcm_server
from chaos.mutants import MUTANTS, create_mutant
from chaos.runner import report_mutant_detection
from chaos.webhook_server import WebhookRequest, WebhookServer
from chaos.workload import FULL, SHORT, generate_workload
from hypothesis import given, settings
from hypothesis import strategies as st
from standardwebhooks import Webhook

import bellwire
from bellwire.schedule import firing


def generate_steps(size, seed, extra_count=0):
    return list(islice(generate_workload(size, seed)[1], size.step_count + extra_count))


@settings(max_examples=5, deadline=None, derandomize=True)
@given(st.integers(min_value=0))
def test_workload_depends_only_on_seed(seed):
    assert (
        generate_steps(SHORT, seed, 5) == generate_steps(SHORT, seed, 5) != generate_steps(SHORT, seed + 1, 5)
    )


def test_workload_full_size_has_documented_counts():
    types = {item.label: item.type for step in generate_steps(FULL, 1) for item in step.committed}
    assert Counter(types.values()) == Counter(
        note=100_000, news=30_000, comment=2000, reminder=10_000, retried=1000, once=1000
    )


@pytest.mark.parametrize("mutant", MUTANTS)
def test_mutant_patch_applies_only_to_the_copy(mutant, tmp_path):
    patch = MUTANTS[mutant]
    patched = (create_mutant(tmp_path, patch) / "bellwire" / patch.path).read_text()
    original = (Path(bellwire.__file__).parent / patch.path).read_text()
    assert all(old in original and old not in patched for old in patch.replacements)


def test_blocked_tick_pattern_matches_firing_query():
    [pattern] = re.findall(r"query ~ '(.+)'", faults.SQL["count_blocked_ticks"].text)
    assert re.search(pattern, firing.SQL["fire_entries"].text[:1000])  # pg_stat_activity truncates at 1 kB.


@pytest.mark.parametrize("mutant", MUTANTS)
def test_mutant_detection_requires_every_expected_violation(mutant, capsys):
    def is_detected(violated):
        violations = {invariant: ["example"] * (invariant in violated) for invariant in Invariant}
        return report_mutant_detection(mutant, violations)

    assert not is_detected([])
    assert is_detected(EXPECTED_VIOLATIONS[mutant])
    for expected in EXPECTED_VIOLATIONS[mutant]:
        assert not is_detected(set(Invariant) - {expected})
        assert f'NOT detected as "{expected}"' in capsys.readouterr().out


@pytest.mark.parametrize("fault", ["HANG", "MALFORMED"])
def test_fcm_server_accept_prefix_records_push_without_changing_response(fault):
    responses = set()
    with run_fcm_server(send_timeout_seconds=0) as fcm, httpx.Client(trust_env=False) as client:
        fcm.pending_faults += [fault, f"ACCEPT {fault}"]
        for title in ("dropped", "accepted"):
            message = {"token": "t", "notification": {"title": title, "body": ""}, "data": {"id": "1"}}
            response = client.post(
                f"http://127.0.0.1:{fcm.port}/v1/projects/p/messages:send",
                json={"message": message},
                headers={"Authorization": "Bearer 1", "Received-At": "1"},
            )
            responses.add((response.status_code, response.content))
    assert [push.title for push in fcm.accepted_pushes] == ["accepted"]
    [(_, content)] = responses
    assert b"name" not in content


def test_webhook_server_records_only_correctly_signed_requests():
    server, body, now = WebhookServer(0), json.dumps({"title": "job", "user_id": "ann"}), datetime.now(UTC)

    def send_request(secret):
        headers = {
            "webhook-id": "msg_1",
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": Webhook(secret).sign("msg_1", now, body),
        }
        return server.handle_request("/", headers, body.encode())[0]

    server.pending_faults.append("REJECT")
    statuses = [send_request(secret) for secret in (WebhookServer(0).secret, server.secret, server.secret)]
    assert statuses == [401, 503, 200]
    assert server.requests == [
        WebhookRequest("job", "ann", "msg_1", is_rejected=True),
        WebhookRequest("job", "ann", "msg_1"),
    ]
