"""A blocking HSDS client on one connection. It uses little CPU, which it shares with the nodes."""

import json
from base64 import b64encode
from collections.abc import Iterable
from http.client import HTTPConnection, HTTPResponse
from typing import Any

KIB, MIB = 2**10, 2**20
TIMEOUT = 120.0

_BINARY = "application/octet-stream"


class StatusError(Exception):
    """HSDS answered with an error status."""


class HsdsClient:
    """It never retries. Datasets are one-dimensional arrays of bytes."""

    def __init__(self, url: str, credentials: tuple[str, str], domain: str) -> None:
        self._connection = HTTPConnection(url.removeprefix("http://"), timeout=TIMEOUT)
        authorization = f"Basic {b64encode(':'.join(credentials).encode()).decode()}"
        self._headers = {"Authorization": authorization, "X-Hdf-domain": domain}

    def close(self) -> None:
        """The next request opens a new connection."""
        self._connection.close()

    def create_domain(self) -> None:
        self._send_json("PUT", "/", {})

    def flush_domain(self) -> None:
        self._send_json("PUT", "/?flush=1", {})

    def create_dataset(self, size: int, chunk_size: int) -> str:
        layout = {"class": "H5D_CHUNKED", "dims": [chunk_size]}
        body = {"type": "H5T_STD_U8LE", "shape": [size], "creationProperties": {"layout": layout}}
        return str(self._send_json("POST", "/datasets", body)["id"])

    def write_bytes(self, dataset_id: str, start: int, data: bytes) -> None:
        self.write_stream(dataset_id, start, len(data), data)

    def write_stream(self, dataset_id: str, start: int, size: int, body: bytes | Iterable[bytes]) -> None:
        path = f"/datasets/{dataset_id}/value?select=[{start}:{start + size}]"
        self._send_request("PUT", path, body, {"Content-Type": _BINARY, "Content-Length": str(size)}).read()

    def open_selection(self, dataset_id: str, start: int, stop: int, step: int = 1) -> HTTPResponse:
        """Return the response with its body unread."""
        path = f"/datasets/{dataset_id}/value?select=[{start}:{stop}:{step}]"
        return self._send_request("GET", path, None, {"Accept": _BINARY})

    def _send_json(self, method: str, path: str, document: object) -> Any:
        body = json.dumps(document).encode()
        response = self._send_request(method, path, body, {"Content-Type": "application/json"})
        return json.loads(response.read() or b"{}")

    def _send_request(
        self, method: str, path: str, body: bytes | Iterable[bytes] | None, headers: dict[str, str]
    ) -> HTTPResponse:
        self._connection.request(method, path, body, self._headers | headers)
        response = self._connection.getresponse()
        if response.status >= 300:
            raise StatusError(f"{method} {path} answered {response.status}: {response.read(200)!r}")
        return response
