"""When /drained returns, and the Event of a drain that the grace period ends."""

from functools import partial

import pytest
import trio

from roster.adapters.worker import adapter, http, in_flight_metric, sockets
from roster.daemon import drain
from roster.kubernetes.api import ApiError
from roster.loopback.waiting import wait_until
from tests.adapters.worker.pods import PORTS


@pytest.mark.parametrize("protocol", ["http", "grpc"])
async def test_job_finishes_before_the_hook_returns(start_pod, memory_api, protocol):
    pod = await start_pod(protocol, metric="jobs")
    client = await pod.server.start_job()
    pod.delete()
    hooks = [pod.call_hook(), pod.call_hook()]
    await pod.assert_drain_continues(*hooks)
    paths = ("/readyz", "/readyz/worker", "/livez", "/livez/worker")
    assert [await pod.fetch_status_code(path) for path in paths] == [503, 503, 200, 200]
    assert (await pod.fetch_metrics())["roster_draining",] == 1

    await pod.server.finish_jobs()
    # The client's connection stays open, and idle.
    assert [await hook.wait_for_result() for hook in hooks] == ["DRAINED", "DRAINED"]
    await pod.server.terminate()
    assert await client.receive_message()
    assert await pod.call_hook().wait_for_result() == "DRAINED"
    assert not memory_api.events


@pytest.mark.parametrize("protocol", ["http", "grpc"])
async def test_without_the_hook_sigterm_fails_the_job(start_pod, protocol):
    pod = await start_pod(protocol, metric="jobs")
    client = await pod.server.start_job()
    pod.delete()
    await pod.server.terminate()
    assert not await client.receive_message()


@pytest.mark.parametrize("protocol", ["http", "grpc"])
async def test_connection_counts_until_it_closes_even_if_idle(start_pod, protocol):
    pod = await start_pod(protocol)
    client = await pod.server.start_job()
    pod.delete()
    hook = pod.call_hook()
    await pod.assert_drain_continues(hook)
    await pod.server.finish_jobs()
    assert await client.receive_message()
    await pod.assert_drain_continues(hook)
    await client.terminate()
    assert await hook.wait_for_result() == "DRAINED"


async def test_idle_worker_stays_for_the_linger_period(start_pod):
    pod = await start_pod(linger=0.6)
    deleted_at = trio.current_time()
    pod.delete()
    assert await pod.call_hook().wait_for_result() == "DRAINED"
    assert trio.current_time() - deleted_at >= 0.6


async def test_without_a_metric_background_job_is_not_seen(start_pod):
    pod = await start_pod()
    await (await pod.server.start_job("background-job")).terminate()
    pod.delete()
    assert await pod.call_hook().wait_for_result() == "DRAINED"
    assert (await pod.server.update_state())["job_count"] == 1


async def send_short_jobs(client, should_stop):
    """Jobs that the gauge never shows, on one connection."""
    while not should_stop():
        await client.send_message("short-job")
        assert await client.receive_message()
        await trio.sleep(0.05)


@pytest.mark.parametrize("protocol", ["http", "grpc"])
async def test_client_that_keeps_sending_on_one_connection_delays_the_drain(start_pod, protocol):
    pod = await start_pod(protocol, metric="jobs", linger=2)
    client = await pod.server.connect_client()
    pod.delete()
    hook, stop_at = pod.call_hook(), trio.current_time() + 3
    await send_short_jobs(client, lambda: trio.current_time() > stop_at)
    assert not hook.result
    assert await hook.wait_for_result() == "DRAINED"


async def test_without_tcp_activity_the_drain_ends_under_such_a_client(start_pod, monkeypatch):
    monkeypatch.setattr(sockets, "read_idle_seconds", lambda port: {})
    pod = await start_pod(metric="jobs")
    client = await pod.server.connect_client()
    pod.delete()
    hook = pod.call_hook()
    await send_short_jobs(client, lambda: hook.result)
    assert hook.result == "DRAINED"


@pytest.mark.parametrize(("failure", "cause"), [("hang", "does not answer"), (503, "HTTP 503")])
async def test_metric_of_a_busy_worker_is_awaited(start_pod, monkeypatch, failure, cause):
    pod = await start_pod(metric="jobs")
    await (await pod.server.start_job("background-job")).terminate()
    await pod.server.update_state(metrics=failure)
    with monkeypatch.context() as patch:
        patch.setattr(in_flight_metric, "send_request", partial(http.send_request, timeout=0.1))
        pod.delete()
        hook = pod.call_hook()
        await pod.assert_drain_continues(hook)
        await wait_until(
            lambda: any("waits for it" in text and cause in text for text in pod.status.warnings)
        )
    await pod.server.update_state(metrics=200, is_holding_jobs=False)
    assert await hook.wait_for_result() == "DRAINED"


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"metric": "job"}, "there is no metric job"),
        ({"metric": "jobs", "metrics_path": "/metric"}, "the worker answers /metric with HTTP 404"),
    ],
)
async def test_mistyped_metric_is_reported_and_connections_are_counted(start_pod, settings, cause):
    pod = await start_pod(**settings)
    warning = f"--in-flight-metric cannot be read, so a drain counts connections: {cause}"
    await wait_until(lambda: pod.status.warnings == (warning,), describe_state=lambda: pod.status.warnings)
    client = await pod.server.start_job()
    pod.delete()
    hook = pod.call_hook()
    await pod.assert_drain_continues(hook)
    await client.terminate()
    assert await hook.wait_for_result() == "DRAINED"


async def test_warning_ends_when_the_metric_recovers(create_pod, monkeypatch):
    monkeypatch.setattr(adapter, "METRIC_CHECK_INTERVAL", 0.1)
    monkeypatch.setattr(adapter, "FAILING_METRIC_CHECK_INTERVAL", 0.1)
    pod = await create_pod().start(metric="jobs")
    await pod.server.update_state(metrics=500)
    await wait_until(lambda: pod.status.warnings)
    await pod.server.update_state(metrics=200)
    await wait_until(lambda: not pod.status.warnings)


async def test_worker_that_crashes_ends_the_drain(start_pod):
    pod = await start_pod(metric="jobs")
    await pod.server.start_job()
    pod.delete()
    hook = pod.call_hook()
    await pod.assert_drain_continues(hook)
    await pod.server.terminate()
    assert await hook.wait_for_result() == "DRAINED"


async def test_hook_with_no_deletion_returns_and_changes_nothing(start_pod):
    pod = await start_pod(metric="jobs")
    await pod.server.start_job()
    assert await pod.call_hook().wait_for_result() == "NOT TERMINATING"
    assert [await pod.fetch_status_code(path) for path in ("/readyz", "/readyz/worker")] == [200, 200]

    pod.delete()
    await pod.assert_drain_continues(pod.call_hook())


async def test_deletion_that_the_watch_missed_is_found_by_a_list(start_pod):
    pod = await start_pod(metric="jobs")
    await pod.server.start_job()
    pod.delete(is_watch_notified=False)
    hook = pod.call_hook()
    await pod.assert_drain_continues(hook)
    await pod.server.finish_jobs()
    assert await hook.wait_for_result() == "DRAINED"


@pytest.mark.parametrize("fault", ["api outage", "pod outside the selector"])
async def test_hook_waits_for_the_job_if_a_deletion_cannot_be_ruled_out(start_pod, memory_api, fault):
    pod = await start_pod(metric="jobs")
    client = await pod.server.start_job()
    (memory_api.disconnect_pods if fault == "api outage" else memory_api.remove_pod)(pod.name)
    hook = pod.call_hook()
    await pod.assert_drain_continues(hook)
    await pod.server.finish_jobs()
    assert await hook.wait_for_result() == "NOT TERMINATING"
    assert await client.receive_message()


async def test_drain_continues_after_a_forced_deletion(start_pod, memory_api):
    pod = await start_pod(metric="jobs")
    await pod.server.start_job()
    pod.delete()
    await wait_until(lambda: not pod.is_ready)
    memory_api.remove_pod(pod.name)
    hook = pod.call_hook()
    await pod.assert_drain_continues(hook)
    assert await pod.fetch_status_code("/readyz/worker") == 503
    await pod.server.finish_jobs()
    assert await hook.wait_for_result() == "DRAINED"


async def test_hook_whose_client_disconnects_is_cancelled(start_pod):
    pod = await start_pod(metric="jobs")
    await pod.server.start_job()
    pod.delete()
    async with await trio.open_tcp_stream(pod.host, PORTS["http"]) as stream:
        await stream.send_all(b"GET /drained HTTP/1.1\r\nHost: pod\r\n\r\n")
        await stream.send_eof()
        assert (await stream.receive_some()).startswith(b"HTTP/1.1 503")


async def test_daemon_that_gets_sigterm_before_it_sees_the_deletion_stays(start_pod):
    pod = await start_pod(metric="jobs")
    await pod.server.start_job()
    pod.delete(is_watch_notified=False)
    pod.request_daemon_stop()
    hook = pod.call_hook()
    await pod.assert_drain_continues(hook)
    await pod.server.finish_jobs()
    await pod.daemon_exited.wait()
    assert await hook.wait_for_result() == "DRAINED"


@pytest.mark.parametrize(("metric", "job_count", "amount"), [("jobs", 2, "2 jobs"), ("", 1, "1 connection")])
async def test_event_says_how_much_work_the_grace_period_ends(
    start_pod, memory_api, metric, job_count, amount
):
    pod = await start_pod(metric=metric)
    for _ in range(job_count):
        await pod.server.start_job()
    pod.delete()
    await pod.assert_drain_continues(pod.call_hook())
    assert not memory_api.events

    pod.delete(grace_period=3)  # a second deletion
    ((reason, message),) = await wait_until(lambda: memory_api.events)
    assert reason == "DrainTimedOut"
    assert message.startswith(f"the grace period of 3 s is about to end with {amount} in flight")


async def test_event_is_timed_from_the_hook_if_the_deletion_shows_late(start_pod, memory_api, monkeypatch):
    pod = await start_pod(metric="jobs")
    await pod.server.start_job()
    memory_api.disconnect_pods(pod.name)
    pod.delete()
    await pod.assert_drain_continues(pod.call_hook())
    hook_age = 2
    await trio.sleep(hook_age)
    monkeypatch.setattr(drain, "TIMEOUT_WARNING_LEAD", 600 - hook_age)
    memory_api.disconnect_pods()
    # Timed from the deletion's arrival, it would follow about 20 polls later.
    scrape_count = (await pod.server.update_state())["scrape_count"]
    await wait_until(lambda: memory_api.events)
    assert (await pod.server.update_state())["scrape_count"] - scrape_count < 10


async def test_idle_worker_with_a_short_grace_period_has_no_event(start_pod, memory_api, monkeypatch):
    monkeypatch.setattr(drain, "TIMEOUT_WARNING_LEAD", 60)
    pod = await start_pod(metric="jobs")
    pod.delete(grace_period=60)
    assert await pod.call_hook().wait_for_result() == "DRAINED"
    assert not memory_api.events


async def test_event_says_that_new_work_can_still_arrive(start_pod, memory_api):
    pod = await start_pod(metric="jobs", linger=600)
    pod.delete(grace_period=1)
    ((_, message),) = await wait_until(lambda: memory_api.events)
    assert message.endswith("with 0 jobs in flight, while new work can still arrive")


async def test_forbidden_event_is_logged_with_no_warning_and_no_retry(start_pod, logs):
    pod, attempts = await start_pod(metric="jobs"), []

    async def reject_event(*arguments, **_):
        attempts.append(arguments)
        raise ApiError("cannot create events: permission denied (HTTP 403)", 403)

    pod.cluster.create_event = reject_event
    await pod.server.start_job()
    pod.delete(grace_period=1)
    hook = pod.call_hook()
    await wait_until(lambda: attempts)
    await trio.sleep(1.2)  # longer than the first retry's delay
    assert (len(attempts), pod.status.warnings) == (1, ())
    assert any("1 job in flight" in line.get("cause", "") for line in logs)
    await pod.server.finish_jobs()
    assert await hook.wait_for_result() == "DRAINED"
