"""A headless HSDS cluster of fake nodes, with real daemons in observe mode."""

from collections import Counter
from contextlib import asynccontextmanager
from itertools import count

import trio

from roster.adapters.hsds.adapter import build_ports
from roster.adapters.hsds.nodes import Role
from roster.adapters.hsds.service import open_hsds_daemon
from roster.adapters.hsds.settings import HsdsSettings
from roster.kubernetes.api import ApiClient
from roster.kubernetes.cluster import KubernetesCluster
from roster.kubernetes.config_map import ConfigMapStore
from roster.loopback.waiting import wait_until
from tests.fakes.api import build_pod_object
from tests.fakes.daemon import DaemonRunner, choose_loopback_subnet
from tests.fakes.server import serve

PORTS = build_ports(http=15200, sn=15101, dn=16101)


class FakeNode:
    """The `/info` and `/about` endpoints of an sn or a dn."""

    def __init__(self, nursery, role, node_id, host, port):
        self._nursery, self._host, self._port = nursery, host, port
        self.info = {"id": node_id, "type": role, "state": "READY", "node_count": 0}
        self.dirty_count, self.version = 0, "1.0.3"
        self.send_faulty_response = None
        """If set, it is called with the reply to each `/info` request."""
        self.poll_times = []

    async def start(self):
        _, self._cancel_scope = await self._nursery.start(serve, self._handle_request, self._host, self._port)

    def stop(self):
        self._cancel_scope.cancel()

    async def _handle_request(self, request, reply):
        if request.path == "/about":
            await reply.send({"hsds_version": self.version})
            return
        self.poll_times.append(trio.current_time())
        if self.send_faulty_response:
            await self.send_faulty_response(reply)
        else:
            await reply.send({"node": self.info, "chunk_cache_stats": {"dirty_count": self.dirty_count}})


class FakeHsdsPod(DaemonRunner):
    def __init__(self, nursery, api, name, host):
        super().__init__(nursery, name, host, PORTS)
        self._api = api
        self.sn, self.dn = (FakeNode(nursery, role, f"{role}-{name}", host, PORTS[role]) for role in Role)

    @asynccontextmanager
    async def open_daemon(self, selector="app=hsds", client_config=None, **settings):
        settings = HsdsSettings(pod_name=self.name, ports=PORTS, bind_address=self.host, **settings)
        async with ApiClient(client_config or self._api.build_client_config()) as client:
            cluster, table_store = (
                KubernetesCluster(client, selector, PORTS),
                ConfigMapStore(client, "unused"),
            )
            async with open_hsds_daemon(settings, cluster, table_store) as daemon:
                yield daemon


class FakeHsdsCluster:
    def __init__(self, nursery, api):
        self._nursery, self._api, self.pods = nursery, api, []
        self._subnet, self._pod_indexes = choose_loopback_subnet(), count()

    async def add_pod(self, *, host=None, labels=None, is_dn_listening=True):
        """A pod with other `labels` is not added to `pods`."""
        index = next(self._pod_indexes)
        pod = FakeHsdsPod(self._nursery, self._api, f"p{index}", host or f"{self._subnet}.{index + 1}")
        await pod.sn.start()
        if is_dn_listening:
            await pod.dn.start()
        self._api.put_pod(build_pod_object(pod.name, pod.host, labels=labels))
        if labels is None:
            self.pods.append(pod)
        return pod

    def renumber_nodes(self, pods=None):
        pods = pods or self.pods
        for number, pod in enumerate(pods):
            pod.sn.info["node_count"] = len(pods)
            pod.dn.info |= {"node_count": len(pods), "node_number": number}

    async def start(self, pod_count, *, with_daemons=True, **settings):
        for _ in range(pod_count):
            await self.add_pod()
        self.renumber_nodes()
        for pod in self.pods if with_daemons else ():
            await pod.start_daemon(**settings)
        await self.wait_for_cluster_state("READY")
        return self.pods

    async def wait_for_cluster_state(self, state, timeout=10):
        pods = [pod for pod in self.pods if pod.daemon]
        await wait_until(
            lambda: all(pod.status.cluster_state == state for pod in pods),
            timeout,
            poll_interval=0.1,
            describe_state=lambda: Counter(str(r) for pod in pods for r in pod.status.reasons or ["READY"]),
        )
