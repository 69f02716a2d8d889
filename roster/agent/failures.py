"""How the gate answers and logs a request that it fails."""

from __future__ import annotations

from aiohttp import web

from .log import log_event
from .protocol import FailureCause, GateStatistics

_MAY_HAVE_EFFECT = "the request may have taken effect"
_RESPONSES = {
    FailureCause.HEAD_TOO_LARGE: (431, "the request's line and headers are too large"),
    FailureCause.STALLED: (408, "the request did not arrive in time"),
    FailureCause.TOO_MANY_CONNECTIONS: (503, "too many connections; the request had no effect"),
    FailureCause.QUEUE_FULL: (503, "too many requests are queued; the request had no effect"),
    FailureCause.HOLD_EXPIRED: (503, f"no data node took the request in time; {_MAY_HAVE_EFFECT} in part"),
    FailureCause.NO_ANSWER: (502, f"a data node did not answer; {_MAY_HAVE_EFFECT}"),
    FailureCause.CUT: (503, f"a data node lost its keys during the request; {_MAY_HAVE_EFFECT}"),
    FailureCause.STORAGE: (500, f"storage failed; {_MAY_HAVE_EFFECT} in part"),
}
MAX_LOGGED_LENGTH = 500


def record_failure(
    statistics: GateStatistics, cause: FailureCause, method: str, path: str, client: str | None
) -> web.Response:
    """Count and log the failure, and return the response for the client."""
    status, explanation = _RESPONSES[cause]
    statistics.failure_counts[cause.value] = statistics.failure_counts.get(cause.value, 0) + 1
    request = {"method": method[:MAX_LOGGED_LENGTH], "path": path[:MAX_LOGGED_LENGTH], "client": client}
    log_event("error", "request failed", cause=cause.value, status=status, **request)
    headers = {"Retry-After": "1"} if status == 503 else {}
    return web.Response(status=status, text=f"roster: {explanation}\n", headers=headers)
