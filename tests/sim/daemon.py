"""Models roster.sharding.controller. Every decision is the real state machine's."""

from math import inf

from roster.sharding.machine import MembershipStateMachine
from roster.sharding.table import Phase
from tests.sim.api_client import ApiClient
from tests.sim.event_loop import Process
from tests.sim.local_nodes import LocalNodes
from tests.sim.peer_poller import PeerPoller

MAX_RECONCILE_DELAY = 0.02
"""Inputs that arrive before the reconcile loop runs share one plan."""


class Daemon(Process):
    def __init__(self, pod):
        super().__init__(pod)
        self.machine = self.plan = None
        self.api_client, self.peer_poller, self.nodes = ApiClient(self), PeerPoller(self), LocalNodes(self)
        self.compared_member_uids = set()
        """The members whose storage identity this daemon has received as a candidate."""
        self._is_terminating = False
        self._polled = None
        self._reconcile_at = inf
        self._next_relist_at = -inf

    def start(self):
        if self.pod.saved_table:
            self._create_machine()
        self.api_client.relist_pods()
        self.nodes.connect_agents()
        self.request_reconcile()

    def kill(self):
        super().kill()
        self.peer_poller.reset_connections()
        self.nodes.disconnect_agents()

    def update_pods(self, pods, listed_at):
        own_pod = next((pod for pod in pods if pod.uid == self.uid), None)
        self._is_terminating = own_pod is not None and own_pod.is_terminating
        if own_pod and not self.machine:  # without saved state, a daemon learns its UID from the list
            self._create_machine()
        if self.machine:
            self.machine.update_pods(pods, listed_at, self.pod.get_time())
            self.request_reconcile()

    def record_peer_status(self, uid, status, request_sent_at):
        self.machine.record_peer_status(uid, status, request_sent_at, self.pod.get_time())
        if not self.pod.has_expected_storage:
            self.simulation.invariants.record_storage_comparison(self, uid, status)
        self.request_reconcile()

    def request_reconcile(self):
        simulation = self.simulation
        if self._reconcile_at > simulation.now + MAX_RECONCILE_DELAY:
            self._set_timer(simulation.random.random() * MAX_RECONCILE_DELAY)

    def reconcile(self):
        machine, pod, previous_plan = self.machine, self.pod, self.plan
        if machine is None:
            self._reconcile_at = inf
            return
        now, table = pod.get_time(), machine.cache.table
        if not pod.state_save_fault_count:
            pod.saved_table = table
        plan = self.plan = machine.compute_plan(self.nodes.get_state(table is not pod.saved_table), now)
        self.nodes.apply_plan(plan, self._is_terminating)
        if previous_plan is None or plan.member_status != previous_plan.member_status:
            self.peer_poller.publish_status()
        pod.is_admitted |= plan.is_owner and table.phase is Phase.OPEN
        if (plan.peers_to_poll, pod.saved_table) != self._polled:
            self._polled = plan.peers_to_poll, pod.saved_table
            self.peer_poller.set_peers({slot.uid for slot in plan.peers_to_poll} | self._get_monitored_uids())

        if not self.api_client.is_busy:
            if plan.should_read_table:
                self.api_client.send_request(None, now)
            elif plan.decision.table:
                self.simulation.invariants.check_proposal(self, table, plan.decision.table)
                self.api_client.send_request(plan.decision.table, now)
        if plan.decision.should_relist_pods and now >= self._next_relist_at:
            self._next_relist_at = now + self.simulation.timeouts.lease_renewal_interval
            self.api_client.relist_pods()
        self._set_timer((plan.wake_at - now) / pod.clock_rate + 1e-6)

    def _create_machine(self):
        pod = self.pod
        self.machine = MembershipStateMachine(
            pod.uid, pod.saved_table, self.simulation.timeouts, pod.get_time()
        )

    def _get_monitored_uids(self):
        """The cluster monitor polls the successor in every phase, and the machine gets those statuses too."""
        table = self.pod.saved_table
        if table is None or not table.has_member(self.uid) or len(table.slots) == 1:
            return set()
        return {table.slots[(table.index_by_uid[self.uid] + 1) % len(table.slots)].uid}

    def _set_timer(self, delay):
        self._reconcile_at = self.simulation.now + delay
        self.call_later(delay, self._handle_timer, self._reconcile_at)

    def _handle_timer(self, reconcile_at):
        if reconcile_at == self._reconcile_at:
            self.reconcile()
