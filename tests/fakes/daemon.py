"""Runs a real daemon as a task, and reads its endpoints."""

import random

import httpx
import trio
from prometheus_client.parser import text_string_to_metric_families

from roster.core.pods import Address


def choose_loopback_subnet():
    """Return a random /24 prefix in 127.0.0.0/8, so that concurrent tests can use the same ports."""
    generator = random.SystemRandom()  # hypothesis seeds the global generator
    return f"127.{generator.randint(1, 250)}.{generator.randint(0, 250)}"


async def send_get(address, path, port_name="http"):
    async with httpx.AsyncClient(trust_env=False, verify=False, timeout=None) as client:
        with trio.fail_after(60):
            return await client.get(address.build_url(port_name) + path)


class DaemonRunner:
    """A subclass defines the async context manager `open_daemon`."""

    def __init__(self, nursery, name, host, ports):
        self.nursery, self.name, self.host, self.address = nursery, name, host, Address(host, ports)
        self.daemon = None

    async def start_daemon(self, *arguments, **options):
        self._stop_requested, self.daemon_exited = trio.Event(), trio.Event()

        async def run_daemon(task_status):
            with trio.CancelScope() as self._cancel_scope:
                async with self.open_daemon(*arguments, **options) as daemon:
                    task_status.started(daemon)
                    await self._stop_requested.wait()
            self.daemon_exited.set()

        self.daemon = await self.nursery.start(run_daemon)

    def request_daemon_stop(self):
        """As SIGTERM does."""
        self._stop_requested.set()

    async def kill_daemon(self):
        self._cancel_scope.cancel()
        await self.daemon_exited.wait()
        self.daemon = None

    @property
    def status(self):
        return self.daemon.snapshot.status

    @property
    def is_ready(self):
        return not self.daemon.snapshot.readiness_failures

    @property
    def reasons(self):
        return {(reason.kind, reason.pod, reason.component) for reason in self.status.reasons}

    def count_polls(self):
        get_sample = self.daemon.context.metrics.registry.get_sample_value
        return sum(get_sample("roster_polls_total", {"target": name}) or 0 for name in ("sn", "dn", "daemon"))

    async def send_get(self, path):
        return await send_get(self.address, path)

    async def fetch_metrics(self):
        """Return each sample's value, by its name and label values."""
        response = await self.send_get("/metrics")
        assert response.status_code == 200
        families = text_string_to_metric_families(response.text)
        return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}
