"""One HTTP request to a worker or a frontend, on a connection of its own."""

import json

import httpx
import trio

from roster.core.probes import ProbeError
from roster.daemon.http_client import (
    TRANSPORT_ERRORS,
    HttpClient,
    HttpResponse,
    build_invalid_response_error,
    build_no_response_error,
    build_transport_error,
)
from roster.daemon.pod_client import REQUEST_TIMEOUT
from roster.serialization import DecodeError

MAX_RESPONSE_BYTES = 8 * 2**20


async def send_request(
    url: httpx.URL,
    json_body: object = None,
    headers: dict[str, str] | None = None,
    timeout: float = REQUEST_TIMEOUT,
) -> HttpResponse | ProbeError:
    """Send a GET, or a POST if there is a body. The connection is closed, so that no drain counts it."""
    port, headers, body = url.port or 80, {"Connection": "close", **(headers or {})}, None
    if json_body is not None:
        headers["Content-Type"], body = "application/json", json.dumps(json_body).encode()
    try:
        with trio.fail_after(timeout):
            client = HttpClient(url.raw_host.decode(), port)
            return await client.send_request(url.raw_path.decode(), MAX_RESPONSE_BYTES, headers, body)
    except trio.TooSlowError:
        return build_no_response_error(port, f"within {timeout:g} s")
    except TRANSPORT_ERRORS as error:
        return build_transport_error(port, error)
    except DecodeError as error:
        return build_invalid_response_error(port, error)
