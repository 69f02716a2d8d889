"""Models the agent of the sn: roster.agent.router and frontend. Each request makes one call."""

from enum import StrEnum

from roster.sharding.table import Phase
from tests.sim.agent import FRONTEND, Agent

HOLD_TIMEOUT = ATTEMPT_TIMEOUT = 30.0
CONNECT_TIMEOUT = 2.0
FORMER_MEMBER_TIMEOUT = 1.0
INITIAL_RETRY_DELAY, MAX_RETRY_DELAY = 0.02, 1.0
"""Longer than the agent's, which saves events. A new assignment ends the delay."""
LINGER = 5.0
CHECK_INTERVAL = 0.5
SLOW_CALL_THRESHOLD = 2.0


class Outcome(StrEnum):
    OK = "ok"
    REJECTED = "rejected"
    NO_ANSWER = "no_answer"
    CUT = "cut"
    STORAGE = "storage"
    HOLD_EXPIRED = "hold_expired"
    FRONTEND_EXITED = "frontend_exited"
    CLIENT_TIMEOUT = "client_timeout"


class Attempt:
    """One transmission of a call."""

    __slots__ = ("frontend", "is_aborted", "is_delivered", "is_reset", "request", "uid")

    def __init__(self, frontend, request, uid):
        self.frontend, self.request, self.uid = frontend, request, uid
        self.is_delivered = self.is_aborted = False
        self.is_reset = False
        """The dn's kernel knows that the caller has gone."""

    def abort(self):
        simulation, caller = self.frontend.simulation, self.frontend.uid
        self.is_aborted = True
        self.is_reset = caller in simulation.pods and simulation.network.is_connected(caller, self.uid)

    def respond(self, outcome, value=None):
        frontend, network = self.frontend, self.frontend.simulation.network
        if self.is_aborted:
            return
        if network.is_connected(frontend.uid, self.uid):
            frontend.call_later(network.draw_latency(), frontend.finish_attempt, self, outcome, value)
        else:
            frontend.call_later(MAX_RETRY_DELAY, self.respond, outcome, value)  # TCP retransmits it


class Frontend(Agent):
    role = FRONTEND

    def __init__(self, pod):
        super().__init__(pod)
        self._attempts = {}
        """For each request, its attempt in flight, or None while it waits."""
        self._agent_uids = set()
        self._is_check_scheduled = self._has_lingered = False

    def start(self):
        super().start()
        self._probe_storage()

    def kill(self):
        super().kill()
        for request in list(self._attempts):
            self.finish_request(request, Outcome.FRONTEND_EXITED)

    def stop(self):
        """Handle SIGTERM."""
        self.is_stopping = True
        self.call_later(LINGER, self._stop_listening)

    def apply_assignment(self, assignment):
        previous, self.assignment = self.assignment, assignment
        if (previous.phase, previous.members) != (assignment.phase, assignment.members):
            if previous.members != assignment.members and (self._agent_uids or self._attempts):
                member_uids = {slot.uid for slot in assignment.members}
                self._agent_uids &= member_uids
                for attempt in filter(None, self._attempts.values()):
                    if attempt.uid not in member_uids:
                        self.call_later(FORMER_MEMBER_TIMEOUT, self._expire_attempt, attempt)
            for request in list(self._attempts):
                request.retry_delay = INITIAL_RETRY_DELAY
                self._send_call(request)
        self._acknowledge_if_drained()

    def accept_request(self, request):
        request.retry_delay = INITIAL_RETRY_DELAY
        self._attempts[request] = None
        self.call_later(HOLD_TIMEOUT, self._expire_hold, request)
        self._schedule_table_fetch()
        self._send_call(request)

    def finish_request(self, request, outcome, value=None):
        if request not in self._attempts:
            return
        if attempt := self._attempts.pop(request):
            attempt.abort()
        self.simulation.clients.handle_response(request, outcome, value)
        if self.is_running:
            self._acknowledge_if_drained()
            self._exit_if_drained()

    def finish_attempt(self, attempt, outcome, value=None):
        request = attempt.request
        if self._attempts.get(request) is not attempt:
            return
        self._attempts[request] = None
        if attempt.is_delivered and outcome is not Outcome.NO_ANSWER:
            self._agent_uids.add(attempt.uid)
        is_retryable = outcome in (Outcome.CUT, Outcome.NO_ANSWER) and request.is_repeatable
        if outcome is not Outcome.REJECTED and not is_retryable:
            self.finish_request(request, outcome, value)
        elif self.simulation.now >= request.started_at + HOLD_TIMEOUT:
            self.finish_request(request, Outcome.HOLD_EXPIRED)
        else:
            self.simulation.counts["retries"] += 1
            self.call_later(request.retry_delay, self._send_call, request)
            request.retry_delay = min(4 * request.retry_delay, MAX_RETRY_DELAY)
            self._acknowledge_if_drained()

    def _send_call(self, request):
        if self._attempts.get(request, True):
            return  # it has finished, or is in flight
        members, phase = self.assignment.members, self.assignment.phase
        if not members or phase is Phase.FENCE:
            return
        uid = members[request.key % len(members)].uid
        if phase is not Phase.HOLD or uid in self._agent_uids:
            attempt = self._attempts[request] = Attempt(self, request, uid)
            self.simulation.call_later(self.simulation.network.draw_latency(), self._deliver_call, attempt)

    def _deliver_call(self, attempt):
        simulation = self.simulation
        pod = simulation.pods.get(attempt.uid)
        if attempt.is_aborted:
            return
        if not (pod and simulation.network.draw_delivery(self.uid, attempt.uid)):
            self.call_later(CONNECT_TIMEOUT, self.finish_attempt, attempt, Outcome.REJECTED)
        elif pod.data_node:
            attempt.is_delivered = True
            self.call_later(ATTEMPT_TIMEOUT, self._expire_attempt, attempt)
            pod.data_node.accept_call(attempt)
        else:
            attempt.respond(Outcome.REJECTED)  # the connection is refused

    def _expire_attempt(self, attempt):
        if self._attempts.get(attempt.request) is attempt:
            attempt.abort()
            self.finish_attempt(attempt, Outcome.NO_ANSWER if attempt.is_delivered else Outcome.REJECTED)

    def _expire_hold(self, request):
        if not self._attempts.get(request):
            self.finish_request(request, Outcome.HOLD_EXPIRED)

    def _acknowledge_if_drained(self):
        self.acknowledge(
            self.assignment.phase is not Phase.HOLD
            or all(attempt.uid in self._agent_uids for attempt in self._attempts.values() if attempt)
        )

    def _schedule_table_fetch(self):
        if not self._is_check_scheduled:
            self._is_check_scheduled = True
            self.call_later(CHECK_INTERVAL, self._fetch_table_from_members)

    def _fetch_table_from_members(self):
        """Follow handoffs while the daemon is down, frozen or cut off from the API."""
        self._is_check_scheduled = False
        if not self._attempts:
            return
        self._schedule_table_fetch()
        oldest_request = next(iter(self._attempts))
        if self.connected_daemon and self.simulation.now < oldest_request.started_at + SLOW_CALL_THRESHOLD:
            return
        for slot in self.assignment.members:
            pod, current = self.simulation.pods.get(slot.uid), self.assignment
            data_node = pod and self.simulation.network.is_connected(self.uid, slot.uid) and pod.data_node
            if not (data_node and data_node.is_running):
                continue
            if slot.uid not in self._agent_uids:  # any response shows that the dn runs the agent
                self._agent_uids.add(slot.uid)
                for request in list(self._attempts):
                    self._send_call(request)
            if data_node.is_serving and data_node.epoch >= current.epoch + (current.phase is Phase.OPEN):
                self.apply_assignment(
                    current._replace(epoch=data_node.epoch, phase=Phase.OPEN, members=data_node.members)
                )

    def _probe_storage(self):
        """After its first success, the dn reports for the pod."""
        if self.simulation.storage.get_fault(self.uid).fails_reads:
            self.call_later(1.0, self._probe_storage)
        else:
            self.is_storage_verified = True
            self.send_status()

    def _stop_listening(self):
        self._has_lingered = True
        self._exit_if_drained()

    def _exit_if_drained(self):
        if self._has_lingered and not self._attempts:
            self.call_later(0, self.pod.handle_exit, self)
