"""Assembles a daemon for HSDS."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import trio

from roster.adapters.hsds.adapter import HsdsAdapter
from roster.adapters.hsds.lead_adapter import HsdsLeadAdapter
from roster.adapters.hsds.local_nodes import LocalNodes
from roster.adapters.hsds.metrics import AgentCollector
from roster.adapters.hsds.settings import HsdsSettings
from roster.daemon.context import DaemonContext
from roster.daemon.daemon import Daemon, open_daemon
from roster.daemon.events import HandoffRecorder
from roster.daemon.http_server import listen
from roster.daemon.settings import Cluster, Mode
from roster.defaults import LOOPBACK
from roster.sharding.controller import MembershipController
from roster.sharding.table_store import TableStore, VersionedTextStore


@asynccontextmanager
async def open_hsds_daemon(
    settings: HsdsSettings, cluster: Cluster, table_store: VersionedTextStore
) -> AsyncIterator[Daemon]:
    """Run a daemon during the block. Only lead mode uses `table_store`."""
    context = DaemonContext(settings, cluster)
    if settings.mode is Mode.OBSERVE:
        async with open_daemon(context, HsdsAdapter()) as daemon:
            yield daemon
        return

    nodes = LocalNodes(context, settings)
    controller = MembershipController(
        pod_name=settings.pod_name,
        state_directory=settings.state_directory,
        timeouts=settings.timeouts,
        store=TableStore(table_store),
        directory=context.discovery,
        nodes=nodes,
        observer=HandoffRecorder(context.events, context.discovery, context.metrics),
        inputs_changed=context.inputs_changed,
    )
    context.metrics.registry.register(AgentCollector(nodes))
    context.metrics.lease.set_function(lambda: controller.remaining_lease)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(nodes.server.serve, await listen(LOOPBACK, settings.head_port, "--head-port"))
        async with open_daemon(context, HsdsLeadAdapter(context, settings, nodes), controller) as daemon:
            nursery.start_soon(nodes.fence_verifier.run, daemon.own_client)
            yield daemon
        nursery.cancel_scope.cancel()
