"""Generates valid and corrupted HTTP requests and JSON documents, and sends raw bytes."""

import json
import socket
from contextlib import suppress

from hypothesis import strategies as st

HTTP2_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + b"\0\0\0\x04\0\0\0\0\0"
HTTP2_HEADERS = b"\x82\x86\x04\x03" + "/é".encode() + b"\x01\x03pod"  # HPACK: GET, http, path, authority
UPGRADE_HEAD = b"GET /livez HTTP/1.1\r\nHost: pod\r\nConnection: Upgrade\r\n"
UNSUPPORTED_PROTOCOL_REQUESTS = {
    "h2c": UPGRADE_HEAD + b"Upgrade: h2c\r\nHTTP2-Settings: AAAA\r\n\r\n",
    "websocket": UPGRADE_HEAD
    + b"Upgrade: websocket\r\nSec-WebSocket-Version: 13\r\nSec-WebSocket-Protocol: \xff\r\n\r\n",
    "http2": HTTP2_PREFACE + len(HTTP2_HEADERS).to_bytes(3) + b"\x01\x05\0\0\0\x01" + HTTP2_HEADERS,
}

PATHS = b"/readyz /livez /livez/ /livez/sn /status /status/ /metrics /report /register /register/ /leave/x *"
SUFFIXES = b"?after=%ff ?after=%ed%a0%80&after %00 %0d%0a %ff / /.. ?[ #"
HEADER_NAMES = b"Connection Upgrade Content-Length Transfer-Encoding Expect HTTP2-Settings Cookie Host"
HEADER_VALUES = b"close upgrade h2c websocket chunked 100-continue 0 -1 99999999999999999999 [ \xff pod:x"
HEADER_VALUE = st.sampled_from(HEADER_VALUES.split()) | st.binary(max_size=8)
JSON_VALUE = st.none() | st.integers() | st.text(max_size=5) | st.sampled_from(["sn", "dn", "\ud800", []])
JSON_BODY = st.fixed_dictionaries(dict.fromkeys(["id", "port", "node_type"], JSON_VALUE))


@st.composite
def generate_request(draw):
    method = draw(st.sampled_from(b"GET POST HEAD CONNECT OPTIONS PRI".split()))
    target = draw(st.sampled_from(PATHS.split())) + draw(st.just(b"") | st.sampled_from(SUFFIXES.split()))
    version = draw(st.sampled_from([b"1.1", b"1.1", b"1.1", b"1.0", b"1.9", b"2.0"]))
    body = draw(JSON_BODY.map(lambda value: json.dumps(value).encode()) | st.binary(max_size=20))
    headers = [(b"Host", draw(st.just(b"pod") | HEADER_VALUE)), (b"Content-Length", b"%d" % len(body))]
    headers += draw(st.lists(st.tuples(st.sampled_from(HEADER_NAMES.split()), HEADER_VALUE), max_size=3))
    lines = [b"%s %s HTTP/%s" % (method, target, version), *(b"%s: %s" % header for header in headers)]
    return b"\r\n".join([*lines, b"", body])


@st.composite
def generate_corrupted_request(draw):
    request = draw(generate_request() | st.sampled_from(list(UNSUPPORTED_PROTOCOL_REQUESTS.values())))
    start = draw(st.integers(0, len(request)))
    return request[:start] + draw(st.binary(max_size=8)) + request[start + draw(st.integers(0, 200)) :]


REQUEST_SEQUENCES = st.lists(generate_request() | generate_corrupted_request(), min_size=1, max_size=2).map(
    b"".join
)


def send_raw_data(host, port, data):
    """Blocking, so that hypothesis can run in a thread against one daemon for all examples."""
    response = b""
    with socket.create_connection((host, port), timeout=30) as connection:
        with suppress(ConnectionError):
            connection.sendall(data)
        with suppress(OSError):  # the daemon may have closed the connection
            connection.shutdown(socket.SHUT_WR)
        with suppress(ConnectionError):
            while chunk := connection.recv(2**16):
                response += chunk
    return response


ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5) | st.just("\ud800"),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=4,
)


def corrupt_document(data, value):
    """Return a copy of `value` in which one part is replaced."""
    if not isinstance(value, dict | list) or not value or data.draw(st.integers(0, 5)) == 0:
        return data.draw(ANY_JSON)
    copy = value.copy()
    key = data.draw(st.sampled_from(list(copy) if isinstance(copy, dict) else range(len(copy))))
    copy[key] = corrupt_document(data, copy[key])
    return copy
