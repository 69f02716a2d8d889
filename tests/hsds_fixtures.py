"""Fixtures for real HSDS with real daemons on loopback."""

from contextlib import asynccontextmanager

import pytest
from attrs import evolve

from roster.loopback.local_cluster import DEFAULT_SETTINGS, open_local_cluster

LOG_TAIL_LINE_COUNT = 30


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "start_cluster" in item.fixturenames:
            item.add_marker("hsds")


@pytest.fixture
def start_cluster(tmp_path, logs):
    """`async with start_cluster(2, settings={...}, timeouts={...}, hsds_setting=...) as cluster`

    `settings` and `timeouts` change fields of HsdsSettings and of Timeouts. `python` selects another HSDS.
    """

    @asynccontextmanager
    async def start(pod_count, settings=None, timeouts=None, **hsds_settings):
        timeouts = evolve(DEFAULT_SETTINGS.timeouts, **timeouts or {})
        settings = evolve(DEFAULT_SETTINGS, timeouts=timeouts, **settings or {})
        async with open_local_cluster(tmp_path, settings, **hsds_settings) as cluster:
            await cluster.scale(pod_count)
            yield cluster

    yield start
    for path in sorted(tmp_path.glob("hsds-*/?n.log")):  # pytest shows this if the test has failed
        lines = [line for line in path.read_text(errors="replace").splitlines() if " REQ> " not in line]
        print(f"--- {path}", *lines[-LOG_TAIL_LINE_COUNT:], sep="\n")
