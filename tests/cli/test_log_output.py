"""A log stream that cannot be written neither ends nor blocks the daemon."""

import os
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

import httpx
import pytest
import trio

from roster.cli.log_output import StderrLogger
from roster.loopback.waiting import wait_until
from tests.cli.conftest import ROSTER


def fill_pipe(descriptor):
    os.set_blocking(descriptor, False)
    with suppress(BlockingIOError):
        while True:
            os.write(descriptor, b"\n" * 4096)
    os.set_blocking(descriptor, True)


def open_pipe(stack):
    read_descriptor, write_descriptor = os.pipe()
    return stack.enter_context(os.fdopen(read_descriptor, "rb", 0)), stack.enter_context(
        os.fdopen(write_descriptor, "wb", 0)
    )


@pytest.fixture(params=["full device", "closed pipe", "unread pipe", "closed descriptor"])
def stderr(request):
    """The daemon's standard error, or None to close the descriptor."""
    with ExitStack() as stack:
        reader, writer = open_pipe(stack)
        if request.param == "full device":
            writer = stack.enter_context(Path("/dev/full").open("wb"))
        elif request.param == "closed pipe":
            reader.close()
        elif request.param == "unread pipe":
            fill_pipe(writer.fileno())
        yield None if request.param == "closed descriptor" else writer


async def test_daemon_serves_and_exits_normally(fake_hsds, environment, nursery, stderr):
    async def is_ready():
        return (await pod.send_get("/readyz")).status_code == 200

    (pod,) = await fake_hsds.start(1, with_daemons=False)
    command = [ROSTER, "run", "--pod-name", pod.name, "--bind", pod.host]
    if stderr is None:
        command = ["sh", "-c", 'exec "$@" 2>&-', "sh", *command]
    process = await nursery.start(
        partial(trio.run_process, command, env=environment, stderr=stderr, check=False)
    )
    await wait_until(is_ready, poll_interval=0.1, retry_on=httpx.ConnectError)
    process.terminate()
    assert await process.wait() == 0


def test_logging_resumes_on_a_new_line_after_a_partial_write(monkeypatch):
    monkeypatch.setattr("roster.cli.log_output.WRITE_TIMEOUT_MS", 1)
    with ExitStack() as stack:
        reader, writer = open_pipe(stack)
        monkeypatch.setattr("sys.stderr", writer)
        logger = StderrLogger()
        logger.info("x" * 2**21)  # exceeds the pipe's capacity
        logger.info("dropped")
        assert set(reader.read(2**21)) == {ord("x")}
        logger.info("written")
        assert reader.read(2**21) == b"\nwritten\n"
