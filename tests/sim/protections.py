"""Each function returns a context manager that removes one protection, from the real code or the model."""

from contextlib import contextmanager
from math import inf
from unittest.mock import patch

from attrs import evolve

from roster.sharding import handoff
from roster.sharding.handoff import HandoffCoordinator
from roster.sharding.machine import MembershipStateMachine
from roster.sharding.storage_comparison import StorageComparison
from roster.sharding.table import Phase, Table, TableVersion
from roster.sharding.table_cache import Lease
from roster.sharding.timeouts import Timeouts
from tests.sim.api_server import ApiServer
from tests.sim.data_node import DataNode
from tests.sim.invariants import InvariantChecker
from tests.sim.storage import ConflictError, Storage


def remove_fence():
    """A dn acknowledges the fence, and keeps its keys until it sees the commit."""
    compute_plan = MembershipStateMachine.compute_plan

    def compute_plan_without_fence(machine, local, now):
        table = machine.cache.table
        if table is None or table.phase is not Phase.FENCE or table.is_recovering:
            return compute_plan(machine, local, now)
        plan = compute_plan(machine, evolve(local, data_node=evolve(local.data_node, is_fenced=True)), now)
        shard_map = evolve(plan.data_node_shard_map, phase=Phase.OPEN)
        return evolve(plan, data_node_shard_map=shard_map, is_owner=table.has_member(machine.uid))

    return patch.object(MembershipStateMachine, "compute_plan", compute_plan_without_fence)


def remove_compare_and_swap():
    compare_and_swap = ApiServer.compare_and_swap
    return patch.object(
        ApiServer,
        "compare_and_swap",
        lambda api, table, _, writer: compare_and_swap(api, table, api.resource_version, writer),
    )


def remove_lease_expiry():
    return patch.object(Lease, "renew", lambda lease, _: setattr(lease, "deadline", inf))


def remove_bound_on_confirming_versions():
    """A peer renews a lease even if it has seen a later fence."""
    versions = property(lambda table: (table.version, TableVersion(table.epoch + 2, 0)))
    return patch.object(Table, "confirming_versions", versions)


@contextmanager
def remove_wait_for_lease():
    """The check for early evictions is off, so that the schedule runs on until it has two owners."""
    with (
        patch.object(Timeouts, "lease_expiry_wait", 0.0),
        patch.object(InvariantChecker, "check_proposal", lambda *_: None),
    ):
        yield


def remove_conditional_writes():
    return patch.object(Storage, "write_conditionally", _write_unfenced)


def remove_staging_directories():
    return patch.object(Storage, "rename_from_staging", _write_unfenced)


def remove_write_through():
    return patch.object(DataNode, "may_defer_writes", lambda data_node: data_node.is_open)


def remove_lease_check_before_acknowledging():
    return patch.object(DataNode, "may_acknowledge_write", lambda _: True)


def remove_dropping_of_abandoned_calls():
    return patch.object(DataNode, "is_caller_connected", lambda *_: True)


def remove_overwriting_of_late_writes():
    def drop_backlog_entry(data_node, key):
        del data_node.backlog[key], data_node.cache[key]
        raise ConflictError

    return patch.object(DataNode, "overwrite_late_write", drop_backlog_entry)


def remove_per_peer_timing():
    """Time every peer from the start of the phase, and forget a peer's status after one failed poll."""
    get_peer = HandoffCoordinator._get_peer

    def get_peer_unless_failed(coordinator, slot):
        peer = get_peer(coordinator, slot)
        return evolve(peer, expected_at=-inf) if peer.last_poll_failed else peer

    return patch.multiple(
        HandoffCoordinator,
        _get_peer=get_peer_unless_failed,
        _get_polled_since=lambda coordinator, _: coordinator.adopted_at,
    )


@contextmanager
def remove_storage_comparison():
    with (
        patch.object(StorageComparison, "find_mismatch", lambda *_: ""),
        patch.object(handoff, "is_storage_compatible", lambda *_: True),
    ):
        yield


def remove_pause():
    return patch.object(MembershipStateMachine, "is_paused", False)


def _write_unfenced(storage, key, value, _):
    storage.write(key, value)
