"""What the kernel knows about a TCP connection and the event loop does not."""

from __future__ import annotations

import fcntl
import select
import socket
import struct
import termios

# Linux reports a closed peer even while unread data precedes the close.
_PEER_CLOSED = getattr(select, "POLLRDHUP", 0) | select.POLLHUP | select.POLLERR
KEEPALIVE_IDLE, KEEPALIVE_INTERVAL, KEEPALIVE_PROBE_COUNT = 2, 1, 3


def enable_keepalive(tcp_socket: socket.socket) -> None:
    """End the connection once its peer has been unreachable for 5 s."""
    tcp_socket.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    tcp_socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, KEEPALIVE_IDLE)
    tcp_socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, KEEPALIVE_INTERVAL)
    tcp_socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPCNT, KEEPALIVE_PROBE_COUNT)


def is_peer_closed(descriptor: int) -> bool:
    """The event loop sees a close late after a freeze, and not at all while it has paused reading."""
    poller = select.poll()
    poller.register(descriptor, _PEER_CLOSED)
    return bool(poller.poll(0))


def count_unacknowledged_bytes(descriptor: int) -> int:
    """Return the bytes in the send buffer, or 0 on a system that does not report them."""
    try:
        return int(struct.unpack("i", fcntl.ioctl(descriptor, termios.TIOCOUTQ, bytes(4)))[0])
    except OSError:
        return 0
