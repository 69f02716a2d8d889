"""What a start, an idle minute and a handoff cost with real daemons. Run it under `lab exec`."""

import json
import tempfile
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path

import click
import trio

from benchmarks.cluster import context_option, parse_samples
from benchmarks.fakes import NODE_PORTS, FakePod, add_fake_pod_network
from benchmarks.lab.namespace import create_namespace
from benchmarks.tables import format_table
from roster.daemon.settings import Mode
from roster.loopback.waiting import wait_until
from roster.synchronization import map_concurrently

TABLE_HEADER = [
    "pods",
    "idle minute, each pod: peer requests",
    "API calls",
    "CPU, ms",
    "handoff, in all: peer requests",
    "API calls",
    "CPU, ms",
    "seconds",
]
START_HEADER = ["start: seconds", "peer requests, each pod"]


def format_row(pod_count, idle_cost, idle_seconds, handoff_cost, interval_seconds, handoff_duration):
    """The idle cost of an equally long interval is subtracted from `handoff_cost`."""
    idle_cells = [f"{total / pod_count * 60 / idle_seconds:.0f}" for total in idle_cost]
    handoff_cells = [
        f"{total - idle * interval_seconds / idle_seconds:.0f}"
        for total, idle in zip(handoff_cost, idle_cost, strict=True)
    ]
    return [str(pod_count), *idle_cells, *handoff_cells, f"{handoff_duration:.2f}"]


def subtract_totals(before, after):
    return [later - earlier for earlier, later in zip(before, after, strict=True)]


class FakeCluster:
    def __init__(self, namespace, nursery, directory, pod_count):
        self.namespace, self.nursery, self.directory = namespace, nursery, directory
        self.pods, self.member_count = [FakePod(index) for index in range(pod_count)], pod_count

    async def start(self, mode):
        """Start all daemons and nodes together, and return the seconds until every daemon is READY."""
        await map_concurrently(lambda pod: pod.create(self.namespace, mode), self.pods, max_concurrency=2)
        started_at = trio.current_time()
        for pod in self.pods:
            await pod.start_daemon(self.nursery, self.namespace, self.directory, mode)
            self.nursery.start_soon(pod.run_readiness_probe, self.namespace)
            for role in NODE_PORTS:
                if mode == Mode.LEAD:
                    self.nursery.start_soon(pod.run_node, role)
                else:
                    self.nursery.start_soon(pod.run_headless_node, role, len(self.pods))
        await self.wait_for_convergence()
        return trio.current_time() - started_at

    async def count_peer_requests(self):
        return sum((await map_concurrently(FakePod.count_peer_requests, self.pods)).values())

    async def wait_for_convergence(self, pods=None):
        for pod in pods or self.pods:
            await wait_until(partial(pod.is_cluster_ready, self.member_count), 300, poll_interval=0.5)

    async def get_totals(self, *, is_interval_start):
        """Scraping costs the daemons CPU, so both scrapes lie outside the interval of the CPU time."""

        def get_cpu_milliseconds():
            return 1000 * sum(sum(pod.process.cpu_times()[:2]) for pod in self.pods)

        cpu_before = get_cpu_milliseconds()
        requests = await self.count_peer_requests()
        metrics = await trio.to_thread.run_sync(self.namespace.run_kubectl, "get", "--raw=/metrics")
        calls = (s for s in parse_samples(metrics) if s.name == "apiserver_request_total")
        api_call_count = sum(sample.value for sample in calls if sample.labels["resource"] == "configmaps")
        return (
            requests,
            api_call_count,
            get_cpu_milliseconds() if is_interval_start else cpu_before,
        ), trio.current_time()

    async def measure_cost(self, action):
        before, started_at = await self.get_totals(is_interval_start=True)
        await action()
        after, ended_at = await self.get_totals(is_interval_start=False)
        return subtract_totals(before, after), ended_at - started_at

    def set_finalizers(self, finalizers):
        """A pod on no node gets no grace period, so a finalizer keeps it listed while it terminates."""
        patch = json.dumps({"metadata": {"finalizers": finalizers}})
        self.namespace.run_kubectl("patch", "pod", self.pods[-1].name, "--patch", patch)

    async def remove_last_pod(self):
        self.member_count -= 1
        await trio.to_thread.run_sync(self.set_finalizers, ["example.com/leaving"])
        await trio.to_thread.run_sync(
            self.namespace.run_kubectl, "delete", "pod", self.pods[-1].name, "--wait=false"
        )
        await self.wait_for_convergence(self.pods[:1])
        await trio.sleep(1 + self.member_count / 20)

    async def get_total_handoff_seconds(self):
        metrics = parse_samples(await self.pods[0].fetch_path("/metrics"))
        return next(sample.value for sample in metrics if sample.name == "roster_handoff_seconds_sum")


async def measure_cluster(namespace, pod_count, idle_seconds, mode):
    async with AsyncExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        nursery = await stack.enter_async_context(trio.open_nursery())
        cluster = FakeCluster(namespace, nursery, directory, pod_count)
        start_cells = [
            f"{await cluster.start(mode):.1f}",
            f"{await cluster.count_peer_requests() / pod_count:.0f}",
        ]
        await trio.sleep(3)
        idle = await cluster.measure_cost(partial(trio.sleep, idle_seconds))
        before = await cluster.get_total_handoff_seconds()
        handoff = await cluster.measure_cost(cluster.remove_last_pod) if mode == Mode.LEAD else idle
        await cluster.wait_for_convergence()
        handoff_duration = await cluster.get_total_handoff_seconds() - before
        nursery.cancel_scope.cancel()
    cluster.set_finalizers(None)
    namespace.run_kubectl("delete", "pods,configmaps", "--selector=app!=toolbox", "--wait=false")
    return [*format_row(pod_count, *idle, *handoff, handoff_duration), *start_cells]


@click.command(help=__doc__)
@context_option
@click.option("--idle-seconds", default=30.0)
@click.option(
    "--mode",
    type=click.Choice([mode.value for mode in Mode]),
    default=Mode.LEAD.value,
    help="In observe there is no handoff.",
)
@click.argument("pod_counts", nargs=-1, type=int, required=True)
def main(context, idle_seconds, mode, pod_counts):
    add_fake_pod_network()
    click.echo(format_table([*TABLE_HEADER, *START_HEADER], []))
    with create_namespace(context) as namespace:
        for pod_count in pod_counts:
            row = trio.run(measure_cluster, namespace, pod_count, idle_seconds, mode)
            click.echo(f"| {' | '.join(row)} |")


if __name__ == "__main__":
    main()
