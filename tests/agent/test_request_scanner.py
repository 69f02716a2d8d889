"""The scanner finds each head, however the stream is split, and bounds it wherever it occurs."""

from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from roster.agent.request_scanner import MAX_HEAD_BYTES, MAX_HEAD_LINES, HeadTooLargeError, RequestScanner

GET = b"GET /a?b=c HTTP/1.1\r\nHost: h\r\n\r\n"
BODY = GET + b"\n" * 2 * MAX_HEAD_LINES
"""Would count as a request, and exceed the limit, if it were scanned."""
CHUNKED_HEAD = b"PUT /a HTTP/1.1\r\nTransfer-Encoding: Chunked\r\n\r\n"
REQUESTS = [
    GET,
    b"\r\n" + GET + b"\r\n",
    b"PUT /a HTTP/1.1\r\nCONTENT-LENGTH:  %d \r\n\r\n%s" % (len(BODY), BODY),
    CHUNKED_HEAD + b"%x;name=value\r\n%s\r\n0\r\nTrailer: 1\r\n\r\n" % (len(BODY), BODY),
    CHUNKED_HEAD + b"1\r\na\r\n" * 2 * MAX_HEAD_LINES + b"0\r\n\r\n",
]


@given(st.lists(st.sampled_from(REQUESTS), min_size=1), st.data())
def test_each_request_is_counted_once_for_any_split(requests, data):
    stream, scanner = b"".join(requests), RequestScanner()
    offsets = sorted(data.draw(st.lists(st.integers(0, len(stream)))))
    for start, end in pairwise([0, *offsets, len(stream)]):
        scanner.scan(stream[start:end])
    assert (scanner.head_count, scanner.is_in_head) == (len(requests), False)
    assert scanner.get_method_and_path()[1] == "/a"


@pytest.mark.parametrize("prefix", [b"", b"\r\n\r\n", *REQUESTS], ids=range(2 + len(REQUESTS)))
@pytest.mark.parametrize(
    "excess",
    [
        b"GET /" + b"a" * MAX_HEAD_BYTES,
        b"GET / HTTP/1.1\r\n" + b"a:\r\n" * MAX_HEAD_LINES,
        b"\r\n" * (MAX_HEAD_LINES + 1),
        CHUNKED_HEAD + b"1;" + b"a" * MAX_HEAD_BYTES,
        CHUNKED_HEAD + b"0\r\n" + b"a:\r\n" * (MAX_HEAD_LINES + 1),
    ],
    ids=["bytes", "lines", "empty lines", "chunk extension", "trailers"],
)
def test_limits_apply_after_any_request(prefix, excess):
    with pytest.raises(HeadTooLargeError):
        RequestScanner().scan(prefix + excess)


def test_head_at_both_limits_is_accepted():
    lines = b"GET / HTTP/1.1\r\n" + b"a:\r\n" * (MAX_HEAD_LINES - 3)
    scanner = RequestScanner()
    scanner.scan((lines + b"b:").ljust(MAX_HEAD_BYTES - 4) + b"\r\n\r\n")
    assert scanner.head_count == 1


@pytest.mark.parametrize("length", [b"-5", b"five", b"", b"9" * 5000], ids=range(4))
def test_invalid_length_counts_as_no_body(length):
    scanner = RequestScanner()
    scanner.scan(b"PUT / HTTP/1.1\r\nContent-Length: %s\r\n\r\n%s" % (length, GET))
    assert scanner.head_count == 2


def test_incomplete_request_line_is_named():
    scanner = RequestScanner()
    scanner.scan(GET + b"DELETE /grou")
    assert (scanner.is_in_head, scanner.get_method_and_path()) == (True, ("DELETE", "/grou"))
