"""The daemon's HTTP endpoints. They only report: no request changes the daemon's state."""

from collections.abc import Collection, Iterable

from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route, Router

from roster.daemon.http_server import ServerLimits
from roster.daemon.reports import LONG_POLL_TIMEOUT, Report, StatusSnapshot
from roster.daemon.shared_poll import PollPublisher
from roster.serialization import encode
from roster.text import escape_unprintable

SERVER_LIMITS = ServerLimits(max_connections=1024, idle_timeout=10.0)
"""During an API outage every member keeps one connection. A client reuses one for at most 5 s."""
ADMISSION_WAIT = 0.8
"""A probe that waits for the table to open saves the pod one probe period. No probe times out within 1 s."""


def create_app(
    snapshot: StatusSnapshot,
    publisher: PollPublisher,
    registry: CollectorRegistry,
    components: Collection[str],
    extra_routes: Iterable[Route] = (),
) -> Router:
    encoded_reports: dict[str, str] = {}

    def encode_report(report: Report) -> str:
        if report.version not in encoded_reports:
            encoded_reports.clear()
            encoded_reports[report.version] = encode(report)
        return encoded_reports[report.version]

    async def get_readiness(_: Request) -> Response:
        await snapshot.updated.wait_until(lambda: not snapshot.is_joining, ADMISSION_WAIT)
        if snapshot.readiness_failures:
            return create_text_response(503, "WAITING", snapshot.readiness_failures)
        return create_text_response(200, "READY")

    async def get_liveness(request: Request) -> Response:
        component = request.path_params.get("component")
        if component is not None and component not in components:
            return create_text_response(404, "Not Found")
        if component in snapshot.liveness_failures:
            return create_text_response(503, "WEDGED", [snapshot.liveness_failures[component]])
        return create_text_response(200, "ALIVE")

    async def get_status(_: Request) -> Response:
        return Response(encode(snapshot.status), media_type="application/json")

    async def get_report(request: Request) -> Response:
        known_version = request.query_params.get("after")
        await snapshot.report_changed.wait_until(
            lambda: snapshot.report and snapshot.report.version != known_version, LONG_POLL_TIMEOUT
        )
        if not snapshot.report or not snapshot.report.uid:
            return create_text_response(503, "this daemon has not found its own pod yet")
        return Response(encode_report(snapshot.report), media_type="application/json")

    async def get_members(request: Request) -> Response:
        poll = await publisher.wait_for_poll(request.query_params.get("after", ""))
        return Response(encode(poll), media_type="application/json")

    async def get_metrics(_: Request) -> Response:
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)

    return Router(
        routes=[
            Route("/readyz", get_readiness),
            Route("/report", get_report),
            Route("/livez", get_liveness),
            Route("/members", get_members),
            Route("/status", get_status),
            Route("/metrics", get_metrics),
            Route("/livez/{component}", get_liveness),
            *extra_routes,
        ]
    )


def create_text_response(status: int, headline: str, details: Iterable[object] = ()) -> Response:
    return PlainTextResponse(
        "".join(f"{escape_unprintable(line)}\n" for line in (headline, *details)), status
    )
