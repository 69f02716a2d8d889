import os
import socket
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import trio

from benchmarks.lab.network_namespace import (
    NotIsolatedError,
    get_namespace_id,
    isolate_network,
    require_isolated_network,
)
from benchmarks.lab.server_process import find_program
from tests.storage_fixtures import STORE_TYPES, skip_if_unavailable


async def get_namespace_ids_of_thread_worker_and_child():
    script = "import os; print(os.stat('/proc/self/ns/net').st_ino)"
    child = await trio.run_process([sys.executable, "-IS", "-c", script], capture_stdout=True)
    return {get_namespace_id(), await trio.to_thread.run_sync(get_namespace_id), int(child.stdout)}


def test_trio_workers_and_child_processes_follow_thread_in_and_out(network_namespace):
    # The first run leaves an idle worker thread in the outer namespace.
    outer_ids = trio.run(get_namespace_ids_of_thread_worker_and_child)
    with isolate_network():
        inner_ids = trio.run(get_namespace_ids_of_thread_worker_and_child)
    assert len(outer_ids) == len(inner_ids) == 1
    assert inner_ids != outer_ids
    assert trio.run(get_namespace_ids_of_thread_worker_and_child) == outer_ids


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server


def test_fixture_listed_before_namespace_is_inside_it(listener, network_namespace):
    with socket.create_connection(listener.getsockname(), timeout=5) as client:
        assert client.getpeername() == listener.getsockname()


def test_listener_of_outer_namespace_is_unreachable(network_namespace, listener):
    with isolate_network(), pytest.raises(ConnectionRefusedError):
        socket.create_connection(listener.getsockname(), timeout=5)


def test_older_thread_is_not_isolated():
    with skip_if_unavailable(), ThreadPoolExecutor(1) as executor:
        executor.submit(os.getpid).result()
        with isolate_network():
            require_isolated_network()
            assert isinstance(executor.submit(require_isolated_network).exception(), NotIsolatedError)


@pytest.mark.parametrize("store_type", STORE_TYPES.values())
def test_store_is_refused_outside_namespace(store_type, tmp_path):
    with pytest.raises(NotIsolatedError):
        store_type(tmp_path)


@pytest.mark.parametrize(("ci", "outcome"), [("", pytest.skip), ("true", pytest.fail)])
def test_missing_program_skips_or_fails_in_ci(monkeypatch, tmp_path, ci, outcome):
    monkeypatch.setenv("CI", ci)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(BaseException, match="weed is not on PATH") as caught, skip_if_unavailable():
        find_program("weed")
    assert caught.type is outcome.Exception
