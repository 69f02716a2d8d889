"""Runs scenarios on stock HSDS and on a cluster for each write mode, and asserts that nothing differs."""

from contextlib import suppress
from difflib import unified_diff

import trio
from attrs import evolve

from benchmarks.lab.stock_cluster import open_stock_cluster
from roster.loopback.local_cluster import BUCKET_NAME, DEFAULT_SETTINGS, open_local_cluster
from roster.loopback.waiting import WaitTimeoutError, wait_until
from roster.synchronization import map_concurrently
from tests.lead.semantics.session import PASSWORDS, Session
from tests.lead.semantics.stored_objects import read_stored_objects

STOCK = "stock"
# On every side. They only shorten the polling of HSDS's flush, scan and garbage collection. A scan runs only
# on request, because the time of any other is arbitrary.
HSDS_SETTINGS = {
    "s3_sync_interval": 0.1,
    "flush_sleep_interval": 0.1,
    "scan_sleep_time": 1,
    "scan_wait_time": 3600,
    "gc_sleep_time": 1,
}
SETTLE_TIMEOUT = 15


async def assert_same_semantics(directory, scenarios, write_modes):
    password_file = directory / "passwd"
    password_file.write_text("".join(f"{user}:{password}\n" for user, password in PASSWORDS.items()))
    hsds_settings = HSDS_SETTINGS | {"password_file": str(password_file)}
    observations = {system: {} for system in (STOCK, *write_modes)}
    buckets = {system: directory / system / "data" / BUCKET_NAME for system in observations}
    comparison_finished = trio.Event()
    # h5pyd and h5py are not safe to use from several threads.
    client_limiter = trio.CapacityLimiter(1)

    async def run_scenarios(system, cluster):
        for scenario in scenarios:
            name = getattr(scenario, "func", scenario).__name__
            session = Session(cluster.get_urls()[0], buckets[system], directory / system, name)
            await trio.to_thread.run_sync(scenario, session, limiter=client_limiter)
            observations[system][name] = session.observations

    async def run_system(system, task_status):
        if system == STOCK:
            context = open_stock_cluster(directory / system, 1, **hsds_settings)
        else:
            settings = evolve(DEFAULT_SETTINGS, write_mode=system)
            context = open_local_cluster(directory / system, settings, **hsds_settings)
        async with context as cluster:
            if system != STOCK:
                await cluster.scale(2)
            await run_scenarios(system, cluster)
            task_status.started()
            await comparison_finished.wait()

    def read_buckets():
        return {system: read_stored_objects(bucket) for system, bucket in buckets.items()}

    def read_equal_buckets():
        stored = read_buckets()
        return all(stored[mode] == stored[STOCK] for mode in write_modes) and stored

    async with trio.open_nursery() as nursery:
        await map_concurrently(lambda system: nursery.start(run_system, system), observations)
        stored = None
        # Cached writes and garbage collection reach storage later, and can remove a file during the read.
        with suppress(WaitTimeoutError):
            stored = await wait_until(
                read_equal_buckets, SETTLE_TIMEOUT, poll_interval=0.5, retry_on=FileNotFoundError
            )
        comparison_finished.set()

    stored = stored or read_buckets()
    assert stored[STOCK]
    for mode in write_modes:
        for name, expected in observations[STOCK].items():
            assert expected
            _assert_equal_lines(expected, observations[mode][name], f"{name} in {mode}")
        _assert_equal_lines(stored[STOCK], stored[mode], f"stored objects in {mode}")


def _assert_equal_lines(expected, actual, title):
    assert actual == expected, "\n".join(unified_diff(expected, actual, STOCK, title, n=0, lineterm=""))
