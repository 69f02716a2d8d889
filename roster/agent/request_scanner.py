"""Finds where the requests in a byte stream begin, so that their heads can be bounded. No I/O.

aiohttp parses and validates the stream, but 3.9.4 limits neither a head's size nor the number of its lines.
"""

from __future__ import annotations

from contextlib import suppress
from enum import Enum, auto

MAX_HEAD_BYTES = 2**16
MAX_HEAD_LINES = 128
"""aiohttp keeps several objects for each header, so a size limit alone does not bound their memory."""


class HeadTooLargeError(Exception):
    """A head, a chunk's size line or a trailer section exceeds MAX_HEAD_BYTES or MAX_HEAD_LINES."""


class _Section(Enum):
    REQUEST_LINE = auto()
    HEADERS = auto()
    CHUNK_SIZE = auto()
    TRAILERS = auto()


class RequestScanner:
    def __init__(self) -> None:
        self.head_count = 0
        """The number of complete heads."""
        self._section = _Section.REQUEST_LINE
        self._request_line = b""
        self._partial_line = bytearray()
        self._byte_count = self._line_count = 0
        self._content_length, self._is_chunked = 0, False
        self._remaining_body_bytes = 0

    @property
    def is_in_head(self) -> bool:
        return self._section is _Section.HEADERS or self._is_in_request_line

    @property
    def _is_in_request_line(self) -> bool:
        return self._section is _Section.REQUEST_LINE and bool(self._partial_line.strip())

    def get_method_and_path(self) -> tuple[str, str]:
        """Return those of the latest request, as far as they have arrived."""
        line = self._partial_line if self._is_in_request_line else self._request_line
        method, _, target = line.decode(errors="replace").partition(" ")
        return method, target.partition(" ")[0].partition("?")[0]

    def scan(self, data: bytes) -> None:
        offset = 0
        while offset < len(data):
            if self._remaining_body_bytes:
                skipped_count = min(self._remaining_body_bytes, len(data) - offset)
                self._remaining_body_bytes -= skipped_count
                offset += skipped_count
                continue
            end = data.find(b"\n", offset) + 1 or len(data)
            self._partial_line += data[offset:end]
            self._byte_count += end - offset
            offset = end
            if self._byte_count > MAX_HEAD_BYTES or self._line_count >= MAX_HEAD_LINES:
                raise HeadTooLargeError
            if self._partial_line.endswith(b"\n"):
                line = bytes(self._partial_line.rstrip(b"\r\n"))
                self._partial_line.clear()
                self._line_count += 1
                self._scan_line(line)

    def _scan_line(self, line: bytes) -> None:
        if self._section is _Section.REQUEST_LINE:
            if line:  # empty lines may precede a request
                self._section, self._request_line = _Section.HEADERS, line
                self._content_length, self._is_chunked = 0, False
        elif self._section is _Section.CHUNK_SIZE:
            if size := _parse_length(line.partition(b";")[0], 16):
                self._begin_section(_Section.CHUNK_SIZE, size + len(b"\r\n"))
            else:
                self._begin_section(_Section.TRAILERS)
        elif self._section is _Section.TRAILERS:
            if not line:
                self._begin_section(_Section.REQUEST_LINE)
        elif line:
            name, _, value = line.lower().partition(b":")
            if name == b"content-length":
                self._content_length = _parse_length(value, 10)
            self._is_chunked |= name == b"transfer-encoding" and b"chunked" in value
        else:
            self.head_count += 1
            if self._is_chunked:
                self._begin_section(_Section.CHUNK_SIZE)
            else:
                self._begin_section(_Section.REQUEST_LINE, self._content_length)

    def _begin_section(self, section: _Section, preceding_body_bytes: int = 0) -> None:
        self._section, self._remaining_body_bytes = section, preceding_body_bytes
        self._byte_count = self._line_count = 0


def _parse_length(text: bytes, base: int) -> int:
    """Return 0 for an invalid length, for which aiohttp closes the connection."""
    with suppress(ValueError):
        return max(0, int(text, base))
    return 0
