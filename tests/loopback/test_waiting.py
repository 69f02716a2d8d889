import time

import pytest
import trio
import trio.testing

from roster.loopback.waiting import WaitTimeoutError, wait_until, wait_until_sync


def wait_in_trio(*arguments, **options):
    clock = trio.testing.MockClock(autojump_threshold=0)
    return trio.run(lambda: wait_until(*arguments, **options), clock=clock)


@pytest.fixture(params=[wait_in_trio, wait_until_sync])
def wait(request):
    return request.param


def test_returns_first_true_result(wait):
    results = iter([None, [], ["pod"], ["later"]])
    assert wait(lambda: next(results), poll_interval=0) == ["pod"]


def test_zero_timeout_polls_once(wait):
    assert wait(lambda: 7, 0) == 7


def test_timeout_error_names_condition_last_result_and_state(wait):
    def list_ready_pods():
        return []

    expected = (
        r"after 0.02 s: list_ready_pods \(test_waiting.py:\d+\) last returned \[\]; state: hsds-0 is WAITING"
    )
    with pytest.raises(WaitTimeoutError, match=expected):
        wait(list_ready_pods, 0.02, describe_state=lambda: "hsds-0 is WAITING")


def test_retried_exception_is_reported_at_timeout(wait):
    with pytest.raises(WaitTimeoutError, match=r"last raised KeyError\('pod'\)") as caught:
        wait(lambda: {}["pod"], 0.02, retry_on=KeyError)
    assert isinstance(caught.value.__cause__, KeyError)


def test_other_exceptions_propagate(wait):
    with pytest.raises(KeyError):
        wait(lambda: {}["pod"], retry_on=OSError)


def test_sync_form_polls_at_deadline_when_interval_exceeds_timeout():
    started_at = time.monotonic()
    assert wait_until_sync(lambda: time.monotonic() - started_at >= 0.02, 0.03, poll_interval=60)
    assert time.monotonic() - started_at < 30


async def test_awaitable_result_is_awaited(autojump_clock):
    async def get_time_after_three_seconds():
        await trio.sleep(1)
        return trio.current_time() >= 3 and trio.current_time()

    assert await wait_until(get_time_after_three_seconds, poll_interval=1) == 3
