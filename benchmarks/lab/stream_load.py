"""Sends streaming chat requests to an OpenAI-compatible server at a fixed rate. It runs in the toolbox pod.

Each request has a new connection and no retry, and starts whether or not the earlier ones have ended.
"""

import json
import os
import ssl
import time
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from itertools import count
from statistics import median

import click
import httpx
import trio

from roster.loopback.load_result import OK, LoadResult, RequestRecord

_UNUSED_TLS_CONTEXT = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
"""Each transport would otherwise load the system's certificates."""

TRUNCATED = "truncated"
"""The outcome of a response with HTTP 200 whose stream is incomplete or has an error event."""
REQUEST_TIMEOUT = 120.0
MAX_DURATION = 600.0


class StreamLoadResult(LoadResult):
    """`failed_requests` includes the truncated streams."""

    @property
    def truncated_count(self) -> int:
        return self.failures_by_cause.get(TRUNCATED, 0)

    @property
    def median_duration(self) -> float:
        return median([request.duration for request in self.requests if request.is_served] or [0.0])

    def __repr__(self) -> str:
        causes = f" {self.failures_by_cause}" if self.failed_requests else ""
        return (
            f"{len(self.requests)} requests: {len(self.failed_requests)} failed{causes}, "
            f"median duration {self.median_duration:.2f} s, longest gap {self.longest_gap:.2f} s"
        )


def is_stream_complete(body: bytes, token_count: int) -> bool:
    """A stream whose worker was killed also ends with [DONE], so its events are checked too."""
    payloads = [line.removeprefix(b"data: ") for line in body.splitlines() if line.startswith(b"data: ")]
    try:
        events = [json.loads(payload) for payload in payloads[:-1]]
    except ValueError:
        return False
    choices = [choice for event in events for choice in event.get("choices", [])]
    return (
        payloads[-1:] == [b"[DONE]"]
        and not any("error" in event for event in events)
        and any(choice.get("finish_reason") == "length" for choice in choices)
        and any((event.get("usage") or {}).get("completion_tokens") == token_count for event in events)
    )


async def send_chat_request(address: str, model: str, token_count: int) -> str:
    """Return the request's outcome."""
    body = {
        "model": model,
        "messages": [{"role": "user", "content": "Count."}],
        "max_tokens": token_count,
        "ignore_eos": True,
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    request = httpx.Request("POST", f"http://{address}/v1/chat/completions", json=body)
    has_started = False
    try:
        with trio.fail_after(REQUEST_TIMEOUT):
            async with (
                httpx.AsyncHTTPTransport(verify=_UNUSED_TLS_CONTEXT, trust_env=False) as transport,
                aclosing(await transport.handle_async_request(request)) as response,
            ):
                if response.status_code != 200:
                    return str(response.status_code)
                has_started = True
                return OK if is_stream_complete(await response.aread(), token_count) else TRUNCATED
    except trio.TooSlowError:
        return TRUNCATED if has_started else "timeout"
    except httpx.HTTPError as error:
        return TRUNCATED if has_started else type(error).__name__


@asynccontextmanager
async def generate_load(
    address: str, model: str, token_count: int, rate: float
) -> AsyncIterator[StreamLoadResult]:
    """Start `rate` requests a second during the block, then wait for those in flight."""
    result, schedule_scope = StreamLoadResult(time.time()), trio.CancelScope()

    async def record_request() -> None:
        started_at = time.time()
        outcome = await send_chat_request(address, model, token_count)
        result.requests.append(RequestRecord(started_at, time.time(), "read", outcome))

    async def schedule_requests() -> None:
        with schedule_scope:
            for start_time in count(trio.current_time(), 1 / rate):
                await trio.sleep_until(start_time)
                nursery.start_soon(record_request)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(schedule_requests)
        yield result
        schedule_scope.cancel()
    result.ended_at = time.time()


async def _run_until_end_of_input(address: str, model: str, token_count: int, rate: float) -> LoadResult:
    async with generate_load(address, model, token_count, rate) as result:
        click.echo("running")
        with trio.move_on_after(MAX_DURATION):
            while await trio.to_thread.run_sync(os.read, 0, 4096, abandon_on_cancel=True):
                pass
    return result


@click.command()
@click.argument("address")
@click.argument("model")
@click.option("--token-count", type=click.IntRange(1), required=True)
@click.option("--rate", type=click.FloatRange(0, min_open=True), required=True, help="Requests a second.")
def main(address: str, model: str, token_count: int, rate: float) -> None:
    """Load MODEL at ADDRESS. Print "running", and print the result as JSON once standard input closes."""
    click.echo(trio.run(_run_until_end_of_input, address, model, token_count, rate).to_json())


if __name__ == "__main__":
    main()
