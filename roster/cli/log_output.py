"""The daemon's log: one JSON object a line on standard error."""

import os
import select
import sys
from contextlib import suppress

import structlog

WRITE_TIMEOUT_MS = 500


class StderrLogger:
    """Drops what cannot be written, so that a full, closed or unread stream cannot stop the daemon."""

    def __init__(self) -> None:
        self._is_blocked = False
        self._is_line_incomplete = False

    def msg(self, message: str) -> None:
        if sys.stderr is not None:  # otherwise descriptor 2 was closed at start, and may now be a socket
            with suppress(OSError):
                self._write(sys.stderr.fileno(), ("\n" * self._is_line_incomplete + message + "\n").encode())

    debug = info = warning = error = critical = msg

    def _write(self, descriptor: int, data: bytes) -> None:
        poller = select.poll()
        poller.register(descriptor, select.POLLOUT)
        while data:
            self._is_blocked = not poller.poll(0 if self._is_blocked else WRITE_TIMEOUT_MS)
            if self._is_blocked:
                return
            written_count = os.write(descriptor, data[: select.PIPE_BUF])  # a writable pipe has this space
            self._is_line_incomplete = not data[:written_count].endswith(b"\n")
            data = data[written_count:]


def configure_logging(level: str) -> None:
    logger = StderrLogger()
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            structlog.processors.format_exc_info,
            structlog.processors.JSONRenderer(),
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *_: logger,
    )
