"""A real daemon beside a fake peer daemon whose reports are malformed."""

import json

import pytest
import trio

from roster.adapters.hsds.adapter import HsdsAdapter
from roster.core.pods import Address, Slot
from roster.core.probes import ProbeError, ProbeErrorKind
from roster.daemon.pod_client import open_pod_client
from roster.daemon.reports import MAX_COUNTER, parse_report
from tests.fakes.hsds import PORTS
from tests.fakes.server import serve
from tests.golden.comparison import read_golden

pytestmark = pytest.mark.usefixtures("logs")

REPORT = read_golden("report-lead") | {"uid": "uid-p1"}
MALFORMED_FIELDS = {
    "surrogate in version": {"version": "\ud800"},
    "long version": {"version": "%" * 30_000},
    "empty version": {"version": ""},
    "surrogate in detail": {"dn": {"kind": "silent", "detail": "\udfff"}},
    "long detail": {"dn": {"kind": "silent", "detail": "x" * 30_000}},
    "long note": {"dn": REPORT["dn"] | {"note": "x" * 30_000}},
    "control character in state": {"dn": REPORT["dn"] | {"state": "\x1b[2J"}},
    "long storage error": {"dn": REPORT["dn"] | {"storage_error": "x" * 30_000}},
    "long storage identity": {
        "standing": REPORT["standing"]
        | {"storage": {"identity": "x" * 65, "is_writable": True, "is_usable": True}}
    },
    "missing component": {"sn": None},
    "huge count": {"dn": REPORT["dn"] | {"count": 10**400}},
    "huge alarm": {"alarm": 2**53},
    "negative alarm": {"alarm": -1},
    "huge epoch": {"standing": REPORT["standing"] | {"stamp": [2**53, 0]}},
    "unknown phase index": {"standing": REPORT["standing"] | {"stamp": [1, 4]}},
}


class FakePeer:
    def __init__(self):
        self.report, self.headers, self.status = REPORT, [], 200
        self.requests = []

    async def handle_request(self, request, reply):
        self.requests.append(request)
        if "after" in request.query:
            await trio.sleep(0.5)
        await reply.send(json.dumps(self.report).encode(), self.status, self.headers)


@pytest.fixture
async def peer(nursery, fake_hsds):
    """The daemon of the second of two pods."""
    await fake_hsds.start(2, with_daemons=False)
    peer = FakePeer()
    peer.slot = Slot("uid-p1", "p1", Address(fake_hsds.pods[1].host, PORTS))
    await nursery.start(serve, peer.handle_request, peer.slot.address.host, PORTS["http"])
    return peer


async def fetch_report(slot):
    async with open_pod_client(slot, HsdsAdapter()) as client:
        return await client.fetch_report()


@pytest.mark.parametrize("fields", MALFORMED_FIELDS.values(), ids=MALFORMED_FIELDS)
async def test_malformed_field_is_a_probe_error_and_the_daemon_keeps_serving(
    fast_clock, fake_hsds, peer, fields
):
    pod = fake_hsds.pods[0]
    peer.report = REPORT | fields
    await pod.start_daemon()
    await trio.sleep(3)
    for path in ("/status", "/metrics", "/readyz"):
        assert (await pod.send_get(path)).status_code == 200
    parse_report((await pod.send_get("/report")).content, HsdsAdapter())
    error = await fetch_report(peer.slot)
    assert isinstance(error, ProbeError)
    assert error.kind is ProbeErrorKind.INVALID_RESPONSE

    peer.report = REPORT
    await trio.sleep(3)
    assert peer.requests[-1].query == {"after": REPORT["version"]}


async def test_largest_valid_state_change_count_does_not_make_own_report_invalid(fast_clock, fake_hsds, peer):
    pod = fake_hsds.pods[0]
    peer.report = REPORT | {"alarm": MAX_COUNTER}
    await pod.start_daemon()
    await trio.sleep(3)
    pod.dn.stop()
    await fake_hsds.wait_for_cluster_state("WAITING")
    assert parse_report((await pod.send_get("/report")).content, HsdsAdapter()).state_change_count > 0


@pytest.mark.parametrize(
    ("status", "header"),
    [(200, (b"set-cookie", b"name=\xff")), (302, (b"location", b"http://xn--/"))],
    ids=["cookie", "redirect"],
)
async def test_response_headers_do_not_affect_later_requests(fast_clock, fake_hsds, peer, status, header):
    peer.status, peer.headers = status, [header]
    await fake_hsds.pods[0].start_daemon()
    await trio.sleep(3)
    assert len(peer.requests) > 3
    assert not any("cookie" in request.headers for request in peer.requests)


async def test_address_that_is_invalid_in_a_url_is_a_probe_error(fast_clock):
    assert isinstance(await fetch_report(Slot("uid", "pod", Address("::1%\n", PORTS))), ProbeError)
