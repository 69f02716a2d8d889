"""This pod's sn and dn in lead mode: translates between the state machine and their agents."""

import time
from math import inf

import structlog
import trio
from attrs import define

from roster.adapters.hsds.agent_server import RESPONSE_TIMEOUT, AgentConnection, AgentServer
from roster.adapters.hsds.evaluation import HsdsReasonKind
from roster.adapters.hsds.fence_verifier import FenceVerifier
from roster.adapters.hsds.nodes import NodeState, Role
from roster.adapters.hsds.settings import HsdsSettings, WriteMode
from roster.agent import protocol
from roster.agent.protocol import AgentStatus, Assignment
from roster.core.probes import NOT_PROBED, ProbeError, ProbeErrorKind, ProbeResult
from roster.core.verdict import PROBE_ERROR_KINDS, Reason
from roster.daemon.context import DaemonContext
from roster.daemon.http_client import build_refused_error
from roster.sharding.plan import EMPTY_SHARD_MAP, LocalState, NodeStatus, Plan, ShardMap
from roster.sharding.table import Phase, StorageAccess

log = structlog.get_logger()


@define
class _Node:
    """What has been sent to one node, and what it has confirmed."""

    sequence: int
    """Of `shard_map`."""
    owner_sequence: int
    """Of the last shard map that gave a dn keys."""
    shard_map: ShardMap | None = None
    members: tuple[protocol.Member, ...] = ()
    confirmed_sequence: int = -1
    confirmed_shard_map: ShardMap = EMPTY_SHARD_MAP
    is_absent: bool = False
    """The node is known to have no process."""
    last_id: str = ""
    recorded_lost_count: int = 0
    """The highest `lost_count` of the process `last_id`."""


class LocalNodes:
    def __init__(self, context: DaemonContext, settings: HsdsSettings) -> None:
        self._context, self._settings = context, settings
        self.server = AgentServer(self._handle_status, self._handle_disconnect)
        self.fence_verifier = FenceVerifier(context.inputs_changed.set)
        # Above any sequence of an earlier daemon, which an agent may still echo.
        sequence = time.monotonic_ns() // 1000
        self._nodes = {role: _Node(sequence, sequence) for role in Role}
        self._plan: Plan | None = None
        self._uid = ""
        self._lease = (-inf, 0.0)
        """The lease deadline on trio's clock, and on the pod's monotonic clock."""
        self._granted_lease_deadline = -inf
        self.lost_object_count = 0

    def get_agent_status(self, role: Role) -> AgentStatus | None:
        connection = self.server.connections.get(role)
        return connection.status if connection else None

    def record_probe(self, role: Role, *, is_refused: bool) -> None:
        """An agent listens before it connects, so a node that does neither has no assignment."""
        if role not in self.server.connections and is_refused != self._nodes[role].is_absent:
            self._nodes[role].is_absent = is_refused
            self._context.inputs_changed.set()

    def get_state(self, *, is_save_failed: bool) -> LocalState:
        sn, dn = self._get_working_status(Role.SN), self._get_working_status(Role.DN)
        # Until its first probe has ended, a dn neither has nor lacks storage.
        storage = dn.storage if dn and (dn.storage.is_usable or dn.storage.error) else None
        dn_status = self.get_agent_status(Role.DN)
        return LocalState(
            frontend=self._get_node_status(Role.SN),
            data_node=self._get_node_status(Role.DN),
            storage=StorageAccess(storage.identity, storage.is_writable, storage.is_usable)
            if storage
            else None,
            is_storage_verified=bool(
                sn and sn.storage.is_usable and storage and storage.is_usable and storage.is_verified
            ),
            is_stopping=bool(dn_status and dn_status.is_stopping),
            is_save_failed=is_save_failed,
        )

    def apply_plan(self, uid: str, plan: Plan) -> None:
        self._uid, self._plan = uid, plan
        if plan.lease_deadline != self._lease[0]:
            # The monotonic clock is read first, so that a pause between the two shortens the lease.
            self._lease = (
                plan.lease_deadline,
                max(0.0, time.monotonic() + plan.lease_deadline - trio.current_time()),
            )
        if plan.is_owner:
            self._granted_lease_deadline = max(self._granted_lease_deadline, plan.lease_deadline)
        for role, shard_map in ((Role.SN, plan.frontend_shard_map), (Role.DN, plan.data_node_shard_map)):
            node = self._nodes[role]
            if shard_map != node.shard_map:
                node.shard_map, node.sequence = shard_map, node.sequence + 1
                node.members = tuple(
                    protocol.Member(slot.uid, slot.address.build_url("dn")) for slot in shard_map.slots
                )
                if plan.is_owner:
                    node.owner_sequence = node.sequence
            if connection := self.server.connections.get(role):
                connection.send(self._build_assignment(role, shard_map, plan))

    def get_result(self, role: Role) -> ProbeResult | None:
        """Return the node's state according to its agent, or None if only a probe can tell."""
        connection = self.server.connections.get(role)
        if connection is None:
            return build_refused_error(self._settings.ports[role]) if self._nodes[role].is_absent else None
        if not connection.is_responsive:
            return ProbeError(ProbeErrorKind.NO_RESPONSE, f"does not answer within {RESPONSE_TIMEOUT:g} s")
        status, shard_map = connection.status, self._nodes[role].confirmed_shard_map
        if error := self.find_agent_error(role):
            return NodeState(status.node_id, "WAITING", 0, -1 if role is Role.DN else None, note=error)
        storage_error = status.storage.error
        if role is Role.SN:
            state = "READY" if shard_map.slots else "WAITING"
            return NodeState(status.node_id, state, len(shard_map.slots), storage_error=storage_error)
        uids = [] if shard_map.phase is Phase.FENCE else [slot.uid for slot in shard_map.slots]
        number = uids.index(self._uid) if self._uid in uids else -1
        has_lease = trio.current_time() < self._granted_lease_deadline
        return NodeState(
            status.node_id,
            "READY" if number >= 0 and has_lease else "WAITING",
            len(uids) if number >= 0 else 0,
            number,
            is_dirty=status.dirty_count > 0,
            note="" if has_lease or number < 0 else "its lease has expired",
            storage_error=storage_error or (self._plan.storage_mismatch if self._plan else ""),
        )

    def find_agent_error(self, role: Role) -> str:
        """Return why a connected agent cannot serve, or "" if it can."""
        status, expected_port = self.get_agent_status(role), self._settings.ports[role]
        if status is None or status.error or status.port == expected_port:
            return status.error if status else ""
        return f"listens on port {status.port}, but --{role}-port is {expected_port}"

    def _get_working_status(self, role: Role) -> AgentStatus | None:
        connection = self.server.connections.get(role)
        is_working = connection and connection.is_responsive and not self.find_agent_error(role)
        return connection.status if connection and is_working else None

    def _get_node_status(self, role: Role) -> NodeStatus:
        node, status = self._nodes[role], self._get_working_status(role)
        is_confirmed = role in self.server.connections and node.confirmed_sequence > node.owner_sequence
        is_fenced = node.is_absent or bool(self.find_agent_error(role)) or is_confirmed
        if is_fenced and role is Role.DN:
            is_fenced = self.fence_verifier.verify_fence()
        is_applied = status is not None and status.applied_sequence == node.sequence
        return NodeStatus(status is not None, node.shard_map if is_applied else None, is_fenced)

    def _build_assignment(self, role: Role, shard_map: ShardMap, plan: Plan) -> Assignment:
        settings, node, status = self._settings, self._nodes[role], self._context.snapshot.status
        own_pod, reasons = self._context.discovery.own_pod, status.reasons if status else ()
        if self.find_agent_error(role):
            return Assignment()
        return Assignment(
            pod_uid=self._uid,
            sequence=node.sequence,
            epoch=shard_map.epoch,
            phase=shard_map.phase.value,
            members=node.members,
            lease_deadline=self._lease[1] if role is Role.DN else 0.0,
            is_leaving=bool(own_pod and (own_pod.is_terminating or own_pod.is_cordoned)),
            is_released=plan.can_terminate,
            is_storage_suspect=any(reason.kind == HsdsReasonKind.STORAGE for reason in reasons),
            has_member_fault=any(map(_is_data_node_fault, reasons)),
            is_write_back=settings.write_mode is WriteMode.WRITE_BACK,
            hold_timeout=settings.hold_timeout,
            linger=settings.linger,
            leave_timeout=settings.timeouts.leave_timeout,
        )

    def _handle_status(self, role: Role, connection: AgentConnection, previous: AgentStatus | None) -> None:
        node, status = self._nodes[role], connection.status
        node.is_absent = False
        if status.node_id != node.last_id:
            if node.last_id and role is Role.DN:
                log.warning("dn restarted", previous_id=node.last_id, id=status.node_id)
                message = f"the dn has restarted; its id was {node.last_id} and is {status.node_id}"
                self._context.events.record_event("DataNodeRestarted", message, is_warning=True)
            node.last_id, node.recorded_lost_count = status.node_id, 0
            node.confirmed_sequence, node.confirmed_shard_map = -1, EMPTY_SHARD_MAP
        if node.shard_map and status.applied_sequence == node.sequence:
            node.confirmed_sequence, node.confirmed_shard_map = node.sequence, node.shard_map
        if (count := status.lost_count - node.recorded_lost_count) > 0:
            node.recorded_lost_count = status.lost_count
            self._record_loss(
                count, f"the dn dropped acknowledged writes to {count} objects; its log names them"
            )
        if previous is None or _get_change_key(status) != _get_change_key(previous):
            self._context.inputs_changed.set()

    def _handle_disconnect(self, role: Role, status: AgentStatus | None) -> None:
        """An agent closes its connection, and so has a last `status`, only when its process ends."""
        self._nodes[role].is_absent = status is not None
        if role is Role.DN:
            self.fence_verifier.invalidate()
        if status and status.dirty_count:
            message = (
                f"the dn exited with acknowledged writes to about {status.dirty_count} objects not stored"
            )
            self._record_loss(status.dirty_count, message)
        self._context.inputs_changed.set()

    def _record_loss(self, object_count: int, message: str) -> None:
        self.lost_object_count += object_count
        log.error("writes lost", cause=message)
        self._context.events.record_event("WritesLost", message, is_warning=True)


def _is_data_node_fault(reason: Reason) -> bool:
    is_fault = reason.kind == HsdsReasonKind.STORAGE or reason.kind in PROBE_ERROR_KINDS
    return is_fault and reason.component == Role.DN and not reason.detail.startswith(NOT_PROBED.detail)


def _get_change_key(status: AgentStatus) -> object:
    """Return the fields that a reconciliation depends on. Most heartbeats change only statistics."""
    is_saturated = bool(status.gate and status.gate.queued_count)
    return status.applied_sequence, status.is_stopping, status.storage, status.dirty_count > 0, is_saturated
