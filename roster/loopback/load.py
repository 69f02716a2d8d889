"""The load generator of the demo, the tests and the benchmarks.

Its clients never retry. They write and overwrite attributes and dataset chunks, read them back, and check the
history of each key. Use `generate_load` in process, or `python -m roster.loopback.load` in a pod.
"""

import os
import time
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from itertools import cycle, islice
from typing import Any, Literal

import click
import trio
from attrs import field, frozen
from attrs.validators import ge, gt

from roster.loopback.load_objects import AttributeGroup, DatasetChunk, LoadObject
from roster.loopback.load_result import OK, STALE, LoadResult, RequestRecord
from roster.loopback.load_session import RequestError, Session
from roster.loopback.waiting import WaitTimeoutError, wait_until

_RETRY_INTERVAL = 0.25


@frozen(kw_only=True)
class LoadOptions:
    client_count: int = field(default=4, validator=ge(1))
    """Every second client uses keep-alive. The others open a connection for each request."""
    objects_per_client: int = field(default=6, validator=ge(1))
    request_interval: float = field(default=0.03, validator=ge(0))
    """Seconds between a client's response and its next request."""
    client_timeout: float = field(default=45.0, validator=gt(0))
    """Seconds after which a client closes the connection and counts the request as failed."""
    retry_timeout: float = field(default=60.0, validator=ge(0))
    """Seconds for which a setup request, or the final audit, is retried. Nothing else is retried."""


DEFAULT_OPTIONS = LoadOptions()


class _Client:
    """The only writer of its objects."""

    def __init__(self, session: Session, options: LoadOptions, result: LoadResult) -> None:
        self._session, self._options, self._result = session, options, result
        self._objects: list[LoadObject] = []
        self.first_pass_done = trio.Event()

    async def create_objects(self) -> None:
        for object_type in islice(cycle((AttributeGroup, DatasetChunk)), self._options.objects_per_client):
            create = partial(object_type.create, self._session)
            self._objects.append(await _retry_request(create, self._options.retry_timeout))

    async def send_requests(self, stop_requested: trio.Event) -> None:
        while True:
            for load_object in self._objects:
                # The read comes first, so that the write cannot hide the loss of the previous value.
                for operation in ("read", "write"):
                    if stop_requested.is_set():
                        return
                    await self._send_request(load_object, operation)
                    await trio.sleep(self._options.request_interval)
            self.first_pass_done.set()

    async def audit_objects(self) -> None:
        deadline = trio.current_time() + self._options.retry_timeout
        for load_object in self._objects:
            try:
                await _retry_request(load_object.check_values, deadline - trio.current_time())
            except WaitTimeoutError:
                for history in load_object.histories:
                    history.record_unreadable()
            for history in load_object.histories:
                self._result.lost_writes += history.lost_writes

    async def _send_request(self, load_object: LoadObject, operation: Literal["read", "write"]) -> None:
        started_at, outcome = time.time(), OK
        try:
            if operation == "write":
                await load_object.write_next_value()
            elif not all(await load_object.check_values()):
                outcome = STALE
        except RequestError as error:
            outcome = str(error)
        self._result.requests.append(RequestRecord(started_at, time.time(), operation, outcome))


@asynccontextmanager
async def generate_load(
    get_urls: Callable[[], Sequence[str]],
    credentials: tuple[str, str],
    options: LoadOptions = DEFAULT_OPTIONS,
) -> AsyncIterator[LoadResult]:
    """Send requests to the base URLs that `get_urls` returns while the block runs, then audit every key.

    The block starts once each object has had a write, so that a fault finds recent writes. `requests` grows
    during the block. The rest of the result is valid after it.
    """
    result, stop_requested = LoadResult(), trio.Event()
    create_session = partial(
        Session, get_urls, credentials, f"/load-{uuid.uuid4().hex}.h5", timeout=options.client_timeout
    )
    async with AsyncExitStack() as stack:
        sessions = [
            await stack.enter_async_context(create_session(keep_alive=index % 2 == 1))
            for index in range(options.client_count)
        ]
        clients = [_Client(session, options, result) for session in sessions]
        await _retry_request(partial(_create_domain, sessions[0]), options.retry_timeout)
        await _run_concurrently([client.create_objects for client in clients])
        # The objects themselves must survive any fault, or there would be nothing to audit.
        await _retry_request(partial(_flush_domain, sessions[0]), options.retry_timeout)

        result.started_at = time.time()
        async with trio.open_nursery() as nursery:
            for client in clients:
                nursery.start_soon(client.send_requests, stop_requested)
            for client in clients:
                await client.first_pass_done.wait()
            yield result
            stop_requested.set()
        result.ended_at = max(request.ended_at for request in result.requests)
        result.requests.sort()
        await _run_concurrently([client.audit_objects for client in clients])


async def _create_domain(session: Session) -> bool:
    try:
        await session.send_request("PUT", "/", {})
    except RequestError as error:
        if str(error) != "409":  # An earlier attempt took effect.
            raise
    return True


async def _flush_domain(session: Session) -> bool:
    await session.send_request("PUT", "/?flush=1", {})
    return True


async def _retry_request[T](send_request: Callable[[], Awaitable[T]], retry_timeout: float) -> T:
    return await wait_until(send_request, retry_timeout, poll_interval=_RETRY_INTERVAL, retry_on=RequestError)


async def _run_concurrently(functions: Sequence[Callable[[], Awaitable[None]]]) -> None:
    async with trio.open_nursery() as nursery:
        for function in functions:
            nursery.start_soon(function)


async def _run_until_end_of_input(
    urls: Sequence[str], credentials: tuple[str, str], options: LoadOptions, max_duration: float
) -> LoadResult:
    async with generate_load(lambda: urls, credentials, options) as result:
        click.echo("running")
        with trio.move_on_after(max_duration):
            while await trio.to_thread.run_sync(os.read, 0, 4096, abandon_on_cancel=True):
                pass
    return result


@click.command(context_settings={"show_default": True})
@click.argument("urls", nargs=-1, required=True)
@click.option("--username", default="admin")
@click.option("--password", default="admin")
@click.option("--client-count", default=DEFAULT_OPTIONS.client_count)
@click.option("--objects-per-client", default=DEFAULT_OPTIONS.objects_per_client)
@click.option("--request-interval", default=DEFAULT_OPTIONS.request_interval)
@click.option("--client-timeout", default=DEFAULT_OPTIONS.client_timeout)
@click.option("--retry-timeout", default=DEFAULT_OPTIONS.retry_timeout)
@click.option("--max-duration", default=600.0, help="Seconds after which the load stops by itself.")
def main(
    urls: Sequence[str], username: str, password: str, max_duration: float, **option_values: Any
) -> None:
    """Load HSDS at URLS. Print "running", and print the result as JSON once standard input closes.

    Each URL is http://HOST:PORT or HOST:PORT.
    """
    try:
        options = LoadOptions(**option_values)
    except ValueError as error:
        raise click.UsageError(str(error)) from None
    base_urls = [url.rstrip("/") if "://" in url else f"http://{url}" for url in urls]
    try:
        result = trio.run(_run_until_end_of_input, base_urls, (username, password), options, max_duration)
    except* WaitTimeoutError as errors:
        raise click.ClickException(
            f"setup failed at {', '.join(base_urls)}: {errors.exceptions[0]}"
        ) from None
    click.echo(result.to_json())


if __name__ == "__main__":
    main()
