"""Models roster.adapters.hsds.local_nodes: what a daemon has sent to its agents, and knows of them."""

from roster.sharding.plan import LocalState, NodeStatus
from tests.sim.agent import DATA_NODE, FRONTEND, Assignment

PROBE_DELAY = 0.02


class _Node:
    def __init__(self, sequence):
        self.sequence = self.owner_sequence = sequence
        self.confirmed_sequence = -1
        self.shard_map = self.assignment = None
        self.agent = self.status = None
        self.is_responsive = self.is_absent = False

    def get_status(self):
        if self.is_absent:
            return NodeStatus(is_fenced=True)
        is_applied = self.is_responsive and self.status.applied_sequence == self.sequence
        is_fenced = self.agent is not None and self.confirmed_sequence > self.owner_sequence
        return NodeStatus(self.is_responsive, self.shard_map if is_applied else None, is_fenced)


class LocalNodes:
    def __init__(self, daemon):
        self._daemon = daemon
        sequence = round(daemon.simulation.now * 1e6)  # above any that an agent may still echo
        self._nodes = {FRONTEND: _Node(sequence), DATA_NODE: _Node(sequence)}
        self._state = self._plan_key = None

    def connect_agents(self):
        for role in self._nodes:
            if agent := self._daemon.pod.processes.get(role):
                agent.notify_daemon_change(self._daemon)
            else:
                self._daemon.call_later(PROBE_DELAY, self._probe_node, role)

    def disconnect_agents(self):
        for role in self._nodes:
            if agent := self._daemon.pod.processes.get(role):
                agent.notify_daemon_change(None)

    def get_state(self, is_save_failed):
        if self._state is None or self._state.is_save_failed != is_save_failed:
            frontend, data_node = self._nodes.values()
            storage = data_node.status.storage if data_node.is_responsive else None
            self._state = LocalState(
                frontend.get_status(),
                data_node.get_status(),
                storage,
                is_storage_verified=all(
                    node.is_responsive and node.status.is_storage_verified for node in (frontend, data_node)
                ),
                is_stopping=data_node.agent is not None and data_node.status.is_stopping,
                is_save_failed=is_save_failed,
            )
        return self._state

    def apply_plan(self, plan, is_terminating):
        frontend_map, data_node_map = plan.frontend_shard_map, plan.data_node_shard_map
        key = frontend_map, data_node_map, plan.lease_deadline, is_terminating, plan.can_terminate
        if key == self._plan_key:
            return
        self._plan_key = key
        frontend, data_node = self._nodes.values()
        if frontend_map is not frontend.shard_map or frontend.assignment is None:
            self._send_assignment(frontend, frontend_map, plan, 0.0, False, False)
        self._send_assignment(data_node, data_node_map, plan, *key[2:])

    def handle_message(self, agent, status):
        """A `status` of None is the end of the agent's process."""
        node = self._nodes[agent.role]
        if status is None:
            if node.agent in (agent, None) and (node.agent or agent.role not in agent.pod.processes):
                node.agent, node.is_responsive, node.is_absent = None, False, True
        else:
            if node.agent is not agent:
                node.agent, node.assignment, node.confirmed_sequence = agent, None, -1
                self._plan_key = None
            node.status, node.is_responsive, node.is_absent = status, True, False
            if node.shard_map and status.applied_sequence == node.sequence:
                node.confirmed_sequence = node.sequence
        self._invalidate_state()

    def handle_silence(self, agent):
        node = self._nodes[agent.role]
        if node.agent is agent and not agent.is_running:
            node.is_responsive = False
            self._invalidate_state()

    def _probe_node(self, role):
        if role not in self._daemon.pod.processes and self._nodes[role].agent is None:
            self._nodes[role].is_absent = True
            self._invalidate_state()

    def _invalidate_state(self):
        self._state = None
        self._daemon.request_reconcile()

    def _send_assignment(self, node, shard_map, plan, lease_deadline, is_terminating, is_released):
        if shard_map is not node.shard_map and shard_map != node.shard_map:
            node.shard_map, node.sequence, self._state = shard_map, node.sequence + 1, None
            if plan.is_owner:
                node.owner_sequence = node.sequence
        assignment = Assignment(
            node.sequence,
            shard_map.epoch,
            shard_map.phase,
            shard_map.slots,
            plan.is_owner,
            lease_deadline,
            is_terminating,
            is_released,
        )
        if node.agent and assignment != node.assignment:
            node.assignment = assignment
            node.agent.queue_message(assignment)
