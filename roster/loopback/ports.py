"""Allocates loopback TCP ports that no concurrent process of this project is also given."""

import random
import socket
from collections.abc import Iterator
from contextlib import contextmanager

# Below the ephemeral range, so that an outgoing connection cannot take the port before it is bound.
_PORT_RANGE = range(15000, 30000)
_MAX_ATTEMPTS = 100


@contextmanager
def reserve_port() -> Iterator[int]:
    """Yield a free TCP port on 127.0.0.1, reserved until the block or the process exits.

    The lock is the UDP port of the same number. It leaves the TCP port free for a child process to bind,
    and stays held while that process restarts.
    """
    for port in random.sample(_PORT_RANGE, _MAX_ATTEMPTS):
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as lock:
            try:
                lock.bind(("127.0.0.1", port))
                socket.create_server(("127.0.0.1", port)).close()
            except OSError:
                continue
            yield port
            return
    raise OSError(f"no free loopback port in {_PORT_RANGE} after {_MAX_ATTEMPTS} attempts")
