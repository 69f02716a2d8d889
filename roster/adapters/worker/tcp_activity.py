"""How long each TCP connection has been idle, from Linux's sock_diag interface. It needs no privilege."""

import socket
import struct
from collections.abc import Iterator
from ipaddress import ip_address

# The constants and layouts of linux/netlink.h, linux/inet_diag.h and linux/tcp.h.
_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _DUMP_REQUEST_FLAGS = 4, 20, 0x301
_INET_DIAG_INFO, _TCP_ESTABLISHED = 2, 1
_MESSAGE_HEADER = struct.Struct("=IHH8x")  # length, type, flags
_ATTRIBUTE_HEADER = struct.Struct("=HH")  # length, type
_REQUEST = struct.Struct("=BBBxI48x")  # family, protocol, extensions, states
_SOCKET = struct.Struct("!4xHH16x16s32x")  # local port, remote port, remote address
_TCP_INFO = struct.Struct("=44xI4xI")  # milliseconds since data was sent, and since data was received
_RECEIVE_BYTES = 2**16
_RECEIVE_TIMEOUT = 1.0


def read_idle_seconds(local_port: int) -> dict[tuple[str, int], float]:
    """Return the seconds since data was sent or received, by remote address. It is empty if unsupported."""
    idle_seconds = {}
    for family, address_length in ((socket.AF_INET, 4), (socket.AF_INET6, 16)):
        try:
            messages = list(_dump_sockets(family))
        except OSError:
            continue
        for message in messages:
            port, remote_port, remote_address = _SOCKET.unpack_from(message)
            if port != local_port:
                continue
            attributes = dict(_split_records(message[_SOCKET.size :], _ATTRIBUTE_HEADER))
            if len(tcp_info := attributes.get(_INET_DIAG_INFO, b"")) >= _TCP_INFO.size:
                remote_host = str(ip_address(remote_address[:address_length]))
                idle_seconds[remote_host, remote_port] = min(_TCP_INFO.unpack_from(tcp_info)) / 1000
    return idle_seconds


def _dump_sockets(family: int) -> Iterator[bytes]:
    request = _REQUEST.pack(family, socket.IPPROTO_TCP, 1 << (_INET_DIAG_INFO - 1), 1 << _TCP_ESTABLISHED)
    header = _MESSAGE_HEADER.pack(
        _MESSAGE_HEADER.size + len(request), _SOCK_DIAG_BY_FAMILY, _DUMP_REQUEST_FLAGS
    )
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_SOCK_DIAG) as netlink:
        netlink.settimeout(_RECEIVE_TIMEOUT)
        netlink.send(header + request)
        while True:
            for message_type, message in _split_records(netlink.recv(_RECEIVE_BYTES), _MESSAGE_HEADER):
                if message_type != _SOCK_DIAG_BY_FAMILY:  # NLMSG_DONE or NLMSG_ERROR
                    return
                yield message


def _split_records(data: bytes, header: struct.Struct) -> Iterator[tuple[int, bytes]]:
    """Yield the type and the payload of each record. Records are aligned to 4 bytes."""
    offset = 0
    while offset + header.size <= len(data):
        length, record_type, *_ = header.unpack_from(data, offset)
        yield record_type, data[offset + header.size : offset + length]
        offset += (max(length, header.size) + 3) & ~3
