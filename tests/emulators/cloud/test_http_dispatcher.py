import asyncio

from bellwire_emulators.http_dispatcher import HttpDispatcher


def get_failure_reason(url, timeout_seconds, **options):
    async def send_request():
        dispatcher = HttpDispatcher(**options)
        assert await dispatcher.send_request("POST", url, {}, b"", timeout_seconds) is None
        await dispatcher.close()
        return dispatcher.outages[url].reason

    return asyncio.run(send_request())


def test_send_request_past_timeout_records_failure(function):
    function.block_responses()
    assert get_failure_reason(function.url, 0.05) == "timed out after 0.05 s"


def test_send_request_to_unlisted_host_is_rejected(function):
    assert "a host in ('localhost',)" in get_failure_reason(function.url, 5, allowed_hosts=("localhost",))
    assert function.requests.empty()
