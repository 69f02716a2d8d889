"""The TCP sockets of the pod, whose containers share one network namespace."""

import os
from ipaddress import ip_address

import psutil

from roster.adapters.worker.tcp_activity import read_idle_seconds

MAX_LISTED_PORTS = 10


def describe_listening_ports() -> str:
    """Return the ports on which other processes of the pod listen, for a message."""
    is_public: dict[int, bool] = {}
    for socket in psutil.net_connections("tcp"):
        if socket.status == psutil.CONN_LISTEN and socket.laddr and socket.pid != os.getpid():
            is_public[socket.laddr.port] = (
                is_public.get(socket.laddr.port) or not ip_address(socket.laddr.ip).is_loopback
            )
    ports = [f"{port}" if is_public[port] else f"{port} (loopback only)" for port in sorted(is_public)]
    if not ports:
        return "the pod listens on no port"
    return (
        f"the pod listens on {', '.join(ports[:MAX_LISTED_PORTS])}{', …' if ports[MAX_LISTED_PORTS:] else ''}"
    )


def list_clients(port: int) -> list[tuple[str, int]]:
    """Return the remote address of each established connection to `port`, except this daemon's probes."""
    sockets = [
        (_normalize_address(*socket.laddr), _normalize_address(*socket.raddr), socket.pid)
        for socket in psutil.net_connections("tcp")
        if socket.status == psutil.CONN_ESTABLISHED and socket.laddr and socket.raddr
    ]
    own_connections = {(local, remote) for local, remote, pid in sockets if pid == os.getpid()}
    return [
        remote for local, remote, _ in sockets if local[1] == port and (remote, local) not in own_connections
    ]


def list_client_idle_seconds(port: int, default: float) -> list[float]:
    """Return how long each client of `port` has been idle, or `default` if the kernel does not report it."""
    clients = list_clients(port)
    idle_seconds = {_normalize_address(*remote): value for remote, value in read_idle_seconds(port).items()}
    return [idle_seconds.get(client, default) for client in clients]


def _normalize_address(host: str, port: int) -> tuple[str, int]:
    """A dual-stack socket shows an IPv4 address in its mapped form."""
    address = ip_address(host)
    return str(getattr(address, "ipv4_mapped", None) or address), port
