"""Liveness probe of an HSDS node: fails only if the daemon answers /livez/ROLE with 503."""

import sys
from http.client import HTTPConnection, HTTPException

port, role = sys.argv[1:]
connection = HTTPConnection("127.0.0.1", int(port), timeout=3)
try:
    connection.request("GET", f"/livez/{role}")
    response = connection.getresponse()
    if response.status == 503:
        sys.exit(response.read().decode())
except (OSError, HTTPException):
    pass  # Restarting the node would not restart the daemon.
