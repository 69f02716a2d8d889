"""The readiness probe. It runs every few seconds in every pod, so it imports almost nothing."""

import _socket  # `socket` would import enum and selectors, which adds 50% to the run time
import os
import sys

from roster.defaults import HTTP_PORT, LOOPBACK

TIMEOUT = 3.0


def probe_from_environment() -> int | None:
    """Return the exit code, or None if the settings need the full command line to validate them."""
    port = os.environ.get("ROSTER_HTTP_PORT") or str(HTTP_PORT)
    if not (port.isdecimal() and 0 < int(port) < 65536) or "ROSTER_BIND" in os.environ:
        return None
    return probe_readiness(LOOPBACK, int(port))


def probe_readiness(host: str, port: int) -> int:
    """Print the response of `/readyz`. With HTTP/1.0 it ends when the connection closes."""
    response = b""
    connection = _socket.socket(_socket.AF_INET6 if ":" in host else _socket.AF_INET)
    connection.settimeout(TIMEOUT)
    try:
        connection.connect((host.encode(), port))  # bytes avoid importing the IDNA codec
        connection.sendall(b"GET /readyz HTTP/1.0\r\nHost: localhost\r\n\r\n")
        while len(response) < 2**16 and (chunk := connection.recv(2**16)):
            response += chunk
    except OSError as error:
        print(f"Error: no roster daemon answers on port {port}: {error}", file=sys.stderr)
        return 2
    finally:
        connection.close()
    lines = response.partition(b"\r\n\r\n")[2].decode(errors="replace").split("\n")
    if lines[0] not in ("READY", "WAITING"):
        print(f"Error: what answers on port {port} is not a roster daemon", file=sys.stderr)
        return 2
    print("\n".join(line for line in lines if line and line.isprintable()))
    return 0 if lines[0] == "READY" else 1
