"""The safety invariants. Each is checked at the event that could break it, for the affected keys only."""

from enum import StrEnum

from roster.sharding.table import Cause, Phase
from tests.sim.frontend import Outcome
from tests.sim.limits import LimitReachedError
from tests.sim.pod import MAX_CLOCK_DRIFT


class Invariant(StrEnum):
    ONE_OWNER = "one owner for each key"
    NO_STALE_READ = "no stale read"
    NO_LOST_WRITE = "no acknowledged write is lost or reverted"
    NO_LATER_EFFECT = "a failed request has no later effect"
    NO_FAILED_REQUEST = "no request fails"
    NO_EARLY_EVICTION = "a member is evicted only after a timeout of its own"
    SAME_STORAGE = "a pod with other storage never joins"
    PAUSE = "no join or eviction begins during a pause, and no pod joins beside a member"
    CONVERGENCE = "the cluster converges"


_DATA_INVARIANTS = (Invariant.ONE_OWNER, Invariant.NO_STALE_READ, Invariant.NO_LOST_WRITE)


class InvariantViolation(AssertionError):
    def __init__(self, invariant, detail, trace):
        super().__init__("\n".join(trace))
        self.invariant, self.detail = invariant, detail


class InvariantChecker:
    def __init__(self, simulation):
        self._simulation = simulation
        self.are_failures_allowed = True
        self._owners = [None] * simulation.key_count
        self._min_values = [0] * simulation.key_count
        """For each key, the newest value that a client has had acknowledged or has read."""
        self._forfeited_values = [0] * simulation.key_count
        """For each key, the newest write-back value whose dn exited or was evicted before storing it."""

    def fail(self, invariant, detail, limit=None):
        limits = self._simulation.limits
        if invariant in _DATA_INVARIANTS and (limit := limit or limits.ownership_limit):
            self._simulation.log_event(detail)
            limits.count_limit(limit)
            raise LimitReachedError(limit)
        self._simulation.log_event(f"VIOLATION of '{invariant}': {detail}")
        raise InvariantViolation(invariant, detail, self._simulation.format_trace())

    def check_new_owner(self, data_node):
        """Call when a dn gets a lease. A renewal before the deadline changes no ownership."""
        simulation = self._simulation
        simulation.counts["ownership checks"] += 1
        simulation.limits.record_new_owner()
        keys = range(data_node.own_index, simulation.key_count, len(data_node.members))
        for key in keys:
            owner = self._owners[key]
            if owner is not data_node and owner and _is_owner(owner, key):
                self.fail(Invariant.ONE_OWNER, f"{owner.uid} and {data_node.uid} both own key {key}")
            self._owners[key] = data_node
        for key in keys:
            self.check_owner_value(data_node, key)

    def check_owner_value(self, data_node, key):
        is_cached = key in data_node.cache
        value = data_node.cache[key] if is_cached else self._simulation.storage.values[key]
        if value < self._min_values[key]:
            detail = f"{data_node.uid} has value {value} of key {key}, expected {self._min_values[key]}"
            self.fail(Invariant.NO_STALE_READ if is_cached else Invariant.NO_LOST_WRITE, detail)

    def record_request(self, request):
        request.min_value = self._min_values[request.key]

    def check_response(self, request, found_value):
        """`found_value` is the value that a read returns, or that a write has modified."""
        simulation, key = self._simulation, request.key
        if request.outcome is not Outcome.OK:
            if not self.are_failures_allowed and request.outcome is not Outcome.CLIENT_TIMEOUT:
                detail = (
                    f"a request for key {key} from {request.started_at:.2f} s ended with {request.outcome}"
                )
                self.fail(Invariant.NO_FAILED_REQUEST, detail)
            return
        if found_value < request.min_value:
            detail = f"a request found value {found_value} of key {key}, expected {request.min_value}"
            self.fail(Invariant.NO_LOST_WRITE if request.is_write else Invariant.NO_STALE_READ, detail)
        value = request.value if request.is_write else found_value
        if value > max(self._min_values[key], self._forfeited_values[key]):
            self._min_values[key] = value
            if not simulation.is_write_back:
                self.check_stored_value(key)
            owner = self._owners[key]
            if owner and _is_owner(owner, key):
                self.check_owner_value(owner, key)

    def check_stored_value(self, key):
        if self._simulation.storage.values[key] < self._min_values[key]:
            self.fail(Invariant.NO_LOST_WRITE, f"value {self._min_values[key]} of key {key} is not stored")

    def check_storage_write(self, key, value):
        stored_value = self._simulation.storage.values[key]
        if value < min(stored_value, self._min_values[key]):
            detail = f"value {value} of key {key} overwrites value {stored_value}"
            self.fail(Invariant.NO_LOST_WRITE, detail, self._simulation.limits.fencing_limit)

    def check_write_start(self, attempt):
        request = attempt.request
        if attempt.is_reset and request.outcome not in (None, Outcome.OK):
            detail = (
                f"{attempt.uid} writes value {request.value} of key {request.key} after {request.outcome}"
            )
            self.fail(Invariant.NO_LATER_EFFECT, detail)

    def record_data_node_exit(self, data_node):
        self._forfeit_backlog(data_node)

    def record_dropped_backlog(self, data_node):
        """After an eviction the backlog is already forfeited. Any other drop shows up as a lost write."""
        has_new_loss = any(data_node.cache[key] > self._forfeited_values[key] for key in data_node.backlog)
        if has_new_loss and self._simulation.limits.excuse_dropped_backlog(data_node):
            self._forfeit_backlog(data_node)

    def record_storage_comparison(self, daemon, uid, status):
        table = daemon.machine.cache.table
        is_member = table and table.phase is Phase.OPEN and table.has_member(uid)
        if is_member and status.storage and status.storage.identity:
            daemon.compared_member_uids.add(uid)

    def check_proposal(self, daemon, table, proposal):
        """A commit may omit a member that has not fenced only after a lease of silence from that member."""
        if proposal.phase is not Phase.COMMIT or proposal.abort_reason:
            return
        simulation, poller = self._simulation, daemon.peer_poller
        is_confirmed = table.has_member(daemon.uid)
        for slot in table.slots:
            status, received_at = poller.responses.get(slot.uid, (None, None))
            is_current = status is not None and status.version == table.version and not status.is_diverged
            is_confirmed |= is_current
            is_fenced = is_current and status.is_acknowledged
            if is_fenced or slot.uid == daemon.uid or proposal.has_member(slot.uid):
                continue
            silent_since = poller.started_at.get(slot.uid, simulation.now)
            if status and status.is_flushing:
                silent_since = max(silent_since, received_at)
            silence = simulation.now - silent_since
            if silence < simulation.timeouts.lease * (1 - MAX_CLOCK_DRIFT):
                self.fail(
                    Invariant.NO_EARLY_EVICTION, f"{daemon.uid} evicts {slot.uid} after {silence:.2f} s"
                )

        if table.is_recovering or not is_confirmed:
            simulation.limits.record_unconfirmed_commit()

    def check_paused_write(self, previous, table):
        if previous is None or not previous.slots or table.cause is Cause.RECOVER:
            return
        if table.phase is Phase.HOLD and table.cause is not Cause.LEAVE:
            self.fail(Invariant.PAUSE, f"a handoff begins for {table.cause} {table.subject}")
        if {previous.has_member(slot.uid) for slot in table.slots} == {True, False}:
            self.fail(Invariant.PAUSE, f"a pod joins in epoch {table.epoch}")

    def check_table_write(self, table):
        simulation = self._simulation
        simulation.limits.record_table_write(table)
        if table.phase is not Phase.COMMIT:
            return
        for data_node in simulation.get_data_nodes():
            if data_node.backlog and not table.has_member(data_node.uid):
                self._forfeit_backlog(data_node)
        members = [pod for slot in table.slots if (pod := simulation.pods.get(slot.uid))]
        for pod in [pod for pod in members if not pod.has_expected_storage]:
            if not simulation.limits.excuse_other_storage(pod, members):
                self.fail(Invariant.SAME_STORAGE, f"{pod.uid} has joined")

    def _forfeit_backlog(self, data_node):
        """The one loss that write-back allows."""
        simulation = self._simulation
        for key in data_node.backlog:
            if data_node.cache[key] <= self._forfeited_values[key]:
                continue
            if not self.are_failures_allowed:
                self.fail(Invariant.NO_LOST_WRITE, f"{data_node.uid} has not stored key {key}")
            simulation.counts["write-back values forfeited"] += 1
            self._forfeited_values[key] = data_node.cache[key]
            self._min_values[key] = min(self._min_values[key], simulation.storage.values[key])
            for request in simulation.clients.pending_requests:
                if request.key == key:
                    request.min_value = min(request.min_value, self._min_values[key])


def _is_owner(data_node, key):
    is_leased = data_node.is_alive and data_node.has_lease
    return is_leased and key % len(data_node.members) == data_node.own_index
