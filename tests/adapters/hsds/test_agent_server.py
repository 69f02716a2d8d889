"""No input on the head port stops the daemon, breaks its endpoints, or displaces an agent."""

import json
from contextlib import AsyncExitStack, suppress
from dataclasses import replace

import pytest
import trio
from hypothesis import given, settings
from hypothesis import strategies as st

from roster.adapters.hsds.adapter import HsdsAdapter
from roster.adapters.hsds.agent_server import MAX_LINE_BYTES, MAX_UNIDENTIFIED_CONNECTIONS, RESPONSE_TIMEOUT
from roster.agent.protocol import AgentStatus, GateStatistics, StorageStatus, encode_message
from roster.daemon.reports import parse_report, parse_status
from roster.defaults import LOOPBACK
from roster.loopback.waiting import wait_until
from tests.daemon.fuzzing import REQUEST_SEQUENCES, corrupt_document, send_raw_data
from tests.fakes.agent import HEALTHY_STORAGE
from tests.fakes.hsds import PORTS

SN_STATUS, DN_STATUS = (
    json.loads(encode_message(AgentStatus(role, "other", PORTS[role], storage=HEALTHY_STORAGE, gate=gate)))
    for role, gate in (("sn", GateStatistics()), ("dn", None))
)


def encode_line(document):
    return json.dumps(document).encode() + b"\n"


def encode_gate_status(**fields):
    return encode_line(SN_STATUS | {"gate": SN_STATUS["gate"] | fields})


async def assert_endpoints_are_valid(pod, logs):
    await pod.fetch_metrics()
    parse_report((await pod.send_get("/report")).content, HsdsAdapter())
    parse_status((await pod.send_get("/status")).content, HsdsAdapter())
    assert [line for line in logs if line["log_level"] == "error" and line["event"] != "writes lost"] == []


async def is_closed(stream, timeout=0.01):
    with trio.move_on_after(timeout) as timeout_scope, suppress(trio.BrokenResourceError):
        async for _ in stream:
            pass
    return not timeout_scope.cancelled_caught


INVALID_LINES = {
    "HTTP request": b"POST /register HTTP/1.1\r\nHost: pod\r\n\r\n",
    "not UTF-8": b"\xff\xfe\xfd\n",
    "deep nesting": b"[" * 10_000 + b"\n",
    "unterminated line": b"x" * (MAX_LINE_BYTES + 1),
    "long line": encode_line(SN_STATUS | {"padding": "x" * MAX_LINE_BYTES}),
    "unknown role": encode_line(SN_STATUS | {"role": "head"}),
    "control character in id": encode_line(SN_STATUS | {"node_id": "\x1b[2J"}),
    "surrogate in error": encode_line(SN_STATUS | {"error": "\ud800"}),
    "long storage identity": encode_line(SN_STATUS | {"storage": {"identity": "x" * 65}}),
    "negative lost count": encode_line(SN_STATUS | {"lost_count": -1}),
    "no histogram bucket": encode_gate_status(hold_bucket_counts=[]),
    "negative request count": encode_gate_status(request_count=-1),
    "huge request count": encode_gate_status(request_count=10**400),
    "NaN duration": encode_gate_status(hold_seconds=float("nan")),
    "text as failure count": encode_gate_status(failure_counts={"cut": "1"}),
}


@pytest.mark.parametrize("line", INVALID_LINES.values(), ids=INVALID_LINES)
@pytest.mark.parametrize("prefix", [b"", encode_line(SN_STATUS)], ids=["first line", "second line"])
async def test_invalid_line_closes_only_its_connection(fast_clock, pod, logs, prefix, line):
    await pod.start_daemon()
    async with await pod.connect_to_head_port() as stream:
        await stream.send_all(prefix + line)
        assert await is_closed(stream, timeout=1)
    await assert_endpoints_are_valid(pod, logs)


@pytest.mark.parametrize(
    "fields", [{}, {"role": "dn"}, {"node_id": "new"}, {"port": 1}, {"error": "new"}], ids=str
)
async def test_connection_is_closed_if_its_process_changes(fast_clock, pod, fields):
    await pod.start_daemon()
    async with await pod.connect_to_head_port() as stream:
        await stream.send_all(encode_line(SN_STATUS) + encode_line(SN_STATUS | fields))
        assert await is_closed(stream, timeout=1) == bool(fields)


async def test_status_split_across_segments_is_accepted(fast_clock, pod):
    await pod.start_daemon()
    async with await pod.connect_to_head_port() as stream:
        line = encode_gate_status(request_count=7)
        for segment in (line[:10], line[10:-1], line[-1:]):
            await stream.send_all(segment)
            await trio.sleep(0.1)
        assert (await pod.fetch_metrics())["roster_gate_requests_total",] == 7


async def test_long_error_is_truncated_and_reported(fast_clock, pod, logs):
    await pod.start()
    await pod.dn.update_status(storage=StorageStatus(error="denied" + "x" * 5000, warning="y" * 5000))
    await wait_until(lambda: ("storage", "p0", "dn") in pod.reasons, 5)
    assert pod.status.reasons[0].detail.startswith("deniedx")
    await assert_endpoints_are_valid(pod, logs)


async def test_fuzzed_statuses_keep_endpoints_valid(pod, logs):
    """No agent is connected, so each status that is accepted reaches the endpoints."""
    await pod.start_daemon()
    outcomes = set()

    async def send_status(line):
        async with await pod.connect_to_head_port() as stream:
            await stream.send_all(line)
            with trio.fail_after(30):
                is_accepted = bool(await stream.receive_some())
            outcomes.add(is_accepted)
            if is_accepted:
                await assert_endpoints_are_valid(pod, logs)
        await wait_until(lambda: not pod.daemon.adapter.nodes.server.connections, poll_interval=0.001)

    @settings(max_examples=200)
    @given(st.sampled_from([SN_STATUS, DN_STATUS]), st.data())
    def send_corrupted_status(status, data):
        trio.from_thread.run(send_status, encode_line(corrupt_document(data, status)))

    await wait_until(lambda: pod.daemon.controller.plan)
    await trio.to_thread.run_sync(send_corrupted_status)
    assert outcomes == {False, True}
    await assert_endpoints_are_valid(pod, logs)


async def test_fuzzed_input_does_not_affect_connected_agents(pod, logs):
    await pod.start()
    initial_events = list(pod.api.events)
    other_statuses = st.sampled_from([SN_STATUS, DN_STATUS, DN_STATUS | {"dirty_count": 5}]).map(encode_line)

    @settings(max_examples=200)
    @given(st.lists(REQUEST_SEQUENCES | st.binary() | other_statuses, min_size=1, max_size=2).map(b"".join))
    def send_input(data):
        assert send_raw_data(LOOPBACK, pod.head_port, data) == b""

    await trio.to_thread.run_sync(send_input)
    assert (await pod.send_get("/readyz")).text == "READY\n"
    assert (pod.sn.connection_count, pod.dn.connection_count, pod.api.events) == (1, 1, initial_events)
    await assert_endpoints_are_valid(pod, logs)


@pytest.mark.parametrize("data", [b"", b'{"role":', b"\n"], ids=["silent", "partial line", "busy signal"])
async def test_connection_flood_is_bounded_and_admits_a_restarted_agent(fast_clock, pod, logs, data):
    await pod.start()
    async with AsyncExitStack() as stack:
        streams = []
        for _ in range(MAX_UNIDENTIFIED_CONNECTIONS + 20):
            streams.append(await stack.enter_async_context(await pod.connect_to_head_port()))
            await streams[-1].send_all(data)
            await trio.sleep(0.001)
        assert [await is_closed(stream) for stream in streams] == [True] * 20 + [
            False
        ] * MAX_UNIDENTIFIED_CONNECTIONS
        assert (await pod.send_get("/readyz")).text == "READY\n"

        pod.sn.exit()
        await trio.sleep(0.1)
        pod.sn.status = replace(pod.sn.status, node_id="sn-2", applied_sequence=-1)
        await pod.sn.start()
        await trio.sleep(0.1)
        assert (pod.status.members[0].components["sn"].id, pod.is_ready) == ("sn-2", True)

        await trio.sleep(RESPONSE_TIMEOUT)
        assert all([await is_closed(stream) for stream in streams])
    await assert_endpoints_are_valid(pod, logs)
