"""The worker's own count of its unfinished jobs."""

import httpx

from roster.adapters.worker.http import send_request
from roster.adapters.worker.metrics import read_samples, sum_samples
from roster.core.probes import ProbeError, ProbeErrorKind
from roster.serialization import DecodeError

_OVERLOAD_STATUSES = (408, 429)


class InFlightMetric:
    def __init__(self, name: str) -> None:
        self._name = name
        self._has_been_read = False
        self.error = ""
        """Why the last read failed."""
        self.is_misconfigured = False
        """The error shows a wrong URL or name. Any other error may be due to a worker that is busy."""

    async def read_job_count(self, url: httpx.URL) -> int | None:
        response = await send_request(url)
        if isinstance(response, ProbeError):
            self.error = f"the worker {response.detail}"
            self.is_misconfigured = (
                response.kind is not ProbeErrorKind.NO_RESPONSE and not self._has_been_read
            )
            return None
        if response.status != 200:
            self.error = f"the worker answers {url.path} with HTTP {response.status}"
            is_transient = response.status >= 500 or response.status in _OVERLOAD_STATUSES
            self.is_misconfigured = not is_transient and not self._has_been_read
            return None
        try:
            job_count = sum_samples(read_samples(response.body, self._name))
        except DecodeError as error:
            self.error, self.is_misconfigured = str(error), True
            return None
        self.error, self.is_misconfigured, self._has_been_read = "", False, True
        return job_count
