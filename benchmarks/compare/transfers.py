"""Long requests that run beside the load. Each uses one connection, and checks its data."""

import os
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterator
from http.client import HTTPException
from threading import Event

from benchmarks.hsds_client import KIB, MIB, HsdsClient, StatusError
from roster.loopback.waiting import wait_until_sync

TRANSFER_DURATION = 60.0
BLOCK_SIZE = 64 * KIB
BULK_SIZE = 500 * MIB

_REQUEST_ERRORS = (OSError, HTTPException, StatusError)
# With no zero, so that it differs from a byte that was never written.
_BLOCK = os.urandom(BLOCK_SIZE).replace(b"\0", b"\1")


class Transfer(ABC):
    """Its dataset is a repetition of `_BLOCK`."""

    size: int
    chunk_size = MIB

    def __init__(self, url: str, credentials: tuple[str, str]) -> None:
        self.stop_requested = Event()
        self.error = ""
        """Why the request failed or its data is wrong. Empty otherwise."""
        self._client = HsdsClient(url, credentials, f"/transfer-{uuid.uuid4().hex}.h5")
        self._client.create_domain()
        self._dataset_id = self._client.create_dataset(self.size, self.chunk_size)
        self._prepare_dataset()
        self._client.flush_domain()

    def run(self) -> None:
        try:
            self._send_request()
        except _REQUEST_ERRORS as error:
            self.error = repr(error)
        self._client.close()

    def verify_data(self) -> None:
        """Read about 500 bytes from all over the dataset. Call it once the cluster has converged."""
        step = self.size // 500 | 1

        def read_sample() -> bytes:
            self._client.close()
            return self._client.open_selection(self._dataset_id, 0, self.size, step).read()

        expected = bytes(_BLOCK[offset % BLOCK_SIZE] for offset in range(0, self.size, step))
        if not self.error and wait_until_sync(read_sample, retry_on=_REQUEST_ERRORS) != expected:
            self.error = "the request succeeded, but the stored data differs"

    def _prepare_dataset(self) -> None:
        return

    @abstractmethod
    def _send_request(self) -> None: ...

    def _generate_blocks(self, duration: float) -> Iterator[bytes]:
        """Yield the dataset's blocks at an even rate, the last one after `duration` seconds."""
        started_at, block_count = time.monotonic(), self.size // BLOCK_SIZE
        for index in range(1, block_count + 1):
            if self.stop_requested.wait(started_at + duration * index / block_count - time.monotonic()):
                raise InterruptedError("the scenario has ended")
            yield _BLOCK


class SlowUpload(Transfer):
    size = 6 * MIB

    def _send_request(self) -> None:
        self._client.write_stream(self._dataset_id, 0, self.size, self._generate_blocks(TRANSFER_DURATION))


class SlowDownload(Transfer):
    size = 60 * MIB
    """Far more than the socket buffers hold, so that the sn is still sending near the end."""

    def _prepare_dataset(self) -> None:
        self._client.write_stream(self._dataset_id, 0, self.size, self._generate_blocks(0))

    def _send_request(self) -> None:
        response = self._client.open_selection(self._dataset_id, 0, self.size)
        if any(response.read(BLOCK_SIZE) != block for block in self._generate_blocks(TRANSFER_DURATION)):
            self.error = "the response is truncated or has other data"


class BulkWrite(Transfer):
    size, chunk_size = BULK_SIZE, 128 * KIB

    def _send_request(self) -> None:
        self._client.write_stream(self._dataset_id, 0, self.size, self._generate_blocks(0))
