"""The HTTP server of a fake node or daemon."""

from collections.abc import Mapping

import trio
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

from roster.daemon.http_server import ServerLimits, serve

_LIMITS = ServerLimits(max_connections=256, idle_timeout=3600)


async def serve_json(
    bodies_by_path: Mapping[str, object],
    host: str,
    port: int,
    task_status: trio.TaskStatus = trio.TASK_STATUS_IGNORED,
) -> None:
    """Respond to a GET with the current value of `bodies_by_path[path]`, until cancelled."""

    async def get_body(request: Request) -> JSONResponse:
        return JSONResponse(bodies_by_path[request.url.path])

    listeners = await trio.open_tcp_listeners(port, host=host)
    task_status.started()
    await serve(Starlette(routes=[Route(path, get_body) for path in bodies_by_path]), listeners, _LIMITS)
