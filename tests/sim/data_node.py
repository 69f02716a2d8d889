"""Models the agent of the dn: roster.agent.datanode, executor and write_back."""

from math import inf

from roster.sharding.table import Phase
from tests.sim.agent import DATA_NODE, Agent
from tests.sim.frontend import Outcome
from tests.sim.key_executor import KeyExecutor, OperationTimeoutError, TaskInterruptedError
from tests.sim.storage import ConflictError, Fencing, StagingRemovedError, StorageError
from tests.sim.storage_probe import StorageProbe

MIN_WRITE_BACK_LEASE = 3.0
WRITE_BACK_DELAY, FLUSH_RETRY_DELAY = 1.0, 0.5
CHECK_INTERVAL = 0.25
FINAL_FLUSH_TIMEOUT, FINAL_RESPONSE_DELAY = 10.0, 0.25


class NotOwnerError(Exception):
    pass


class DataNode(Agent):
    role = DATA_NODE

    def __init__(self, pod):
        super().__init__(pod)
        self.probe = StorageProbe(self)
        self.members, self.own_index, self.epoch = (), None, 0
        self.is_open = False
        self.lease_deadline = self._flush_deadline = -inf
        self.cache = {}
        self.backlog = {}
        """For each key with an acknowledged value that is not stored, whether a flush has failed."""
        self._stored_values = {}
        self._flushing_keys = set()
        self._staging_directory = None
        self._executor = KeyExecutor(self, self._handle_idle)
        self._open_attempts = {}
        self._is_check_scheduled = False
        self._stop_deadline = self._exit_deadline = inf

    @property
    def has_lease(self):
        return self.pod.get_time() < self.lease_deadline

    @property
    def is_serving(self):
        return self.is_open and self.has_lease

    def start(self):
        super().start()
        self.probe.schedule_probe(0)

    def kill(self):
        super().kill()
        self.simulation.invariants.record_data_node_exit(self)
        for attempt in self._open_attempts:
            if self.uid in self.simulation.pods:  # a node without power sends no reset
                attempt.respond(Outcome.NO_ANSWER)

    def stop(self):
        """Handle SIGTERM."""
        if not self.is_stopping:
            self.is_stopping = True
            self._stop_deadline = self.simulation.now + self.simulation.timeouts.leave_timeout
            self.send_status()
            self._reconcile()

    def apply_assignment(self, assignment):
        self.assignment = assignment
        self._reconcile()

    def accept_call(self, attempt):
        self._open_attempts[attempt] = None
        if self.is_running:
            self._handle_call(attempt)
        else:
            self.call_later(0, self._handle_call, attempt)

    def may_defer_writes(self):
        assignment = self.assignment
        return (
            self.simulation.is_write_back
            and assignment.phase is not Phase.HOLD
            and self.is_open
            and self.lease_deadline - self.pod.get_time() > MIN_WRITE_BACK_LEASE
            and not (assignment.is_terminating or self.is_stopping)
            and self.is_storage_verified
        )

    def may_acknowledge_write(self):
        return self.has_lease

    def is_caller_connected(self, attempt):
        return not attempt.is_reset

    def _reconcile(self):
        assignment, now = self.assignment, self.simulation.now
        if self.is_stopping and self._exit_deadline == inf:
            is_abandoned = not (self.connected_daemon or self.has_lease)
            if assignment.is_released or is_abandoned or now >= self._stop_deadline:
                self._exit_deadline = now + FINAL_FLUSH_TIMEOUT
        should_serve = assignment.is_owner and self._exit_deadline == inf
        is_fencing = False
        if self.members and not (should_serve and assignment.members == self.members):
            self.is_open = False
            is_fencing = not self._fence()
        if should_serve and not is_fencing:
            self._open(assignment)
        if self.backlog and not self.may_defer_writes():
            for key in [key for key, has_failed in self.backlog.items() if not has_failed]:
                self._start_flush(key)
        self.acknowledge(not is_fencing and not (assignment.phase is Phase.HOLD and self.backlog))

        if self._exit_deadline < inf and (not self.members or now >= self._exit_deadline):
            self.call_later(FINAL_RESPONSE_DELAY, self.pod.handle_exit, self)
        elif (is_fencing or self.is_stopping) and not self._is_check_scheduled:
            self._is_check_scheduled = True
            self.call_later(CHECK_INTERVAL, self._run_periodic_check)

    def _run_periodic_check(self):
        self._is_check_scheduled = False
        self._reconcile()

    def _open(self, assignment):
        had_lease = self.has_lease
        if not self.members:
            self.members, self.epoch = assignment.members, assignment.epoch - 1
            self.own_index = [slot.uid for slot in self.members].index(self.uid)
        self.is_open, self._flush_deadline = True, -inf
        self.lease_deadline = max(self.lease_deadline, assignment.lease_deadline)
        if assignment.phase is not Phase.HOLD:
            self.epoch = assignment.epoch
        if not had_lease and self.has_lease:
            self.simulation.invariants.check_new_owner(self)

    def _fence(self):
        """Take the next step towards owning nothing. Return True once the cache has been dropped."""
        is_still_member = self.assignment.members == self.members
        self._flush_deadline = self.assignment.lease_deadline if is_still_member else -inf
        self._executor.interrupt_calls(include_writes=not (self.has_lease and self.is_storage_verified))
        if not self._executor.is_idle or (self.backlog and (is_still_member or self.has_lease)):
            return False
        if self.backlog:
            self.simulation.invariants.record_dropped_backlog(self)
        self.backlog, self.cache, self._stored_values = {}, {}, {}
        self.members, self.own_index, self._staging_directory = (), None, None
        self.lease_deadline = self._flush_deadline = -inf
        return True

    def _handle_idle(self):
        if not self.is_open or self.assignment.phase is Phase.HOLD:
            self.call_later(0, self._reconcile)

    def _owns_key(self, key):
        return self.is_serving and key % len(self.members) == self.own_index

    def _handle_call(self, attempt):
        request = attempt.request
        if self._owns_key(request.key):
            self._executor.submit_task(request.key, self._execute_call(attempt), request)
        else:
            del self._open_attempts[attempt]
            attempt.respond(Outcome.REJECTED)

    def _execute_call(self, attempt):
        is_write, value = attempt.request.is_write, None
        try:
            value = yield from self._apply_call(attempt)
            outcome = Outcome.CUT if is_write and not self.may_acknowledge_write() else Outcome.OK
        except NotOwnerError, ConflictError:
            outcome = Outcome.REJECTED
        except TaskInterruptedError:
            outcome = Outcome.CUT if is_write else Outcome.REJECTED
        except StorageError:
            outcome = Outcome.STORAGE
            self.probe.schedule_probe(0)
        del self._open_attempts[attempt]
        attempt.respond(outcome, value)

    def _apply_call(self, attempt):
        """Return the value that a read finds, or that a write modifies."""
        request, key = attempt.request, attempt.request.key
        if not self._owns_key(key) or (request.is_write and not self.is_caller_connected(attempt)):
            raise NotOwnerError
        if request.is_write and key in self.backlog and (self.backlog[key] or not self.may_defer_writes()):
            yield from self._flush_key(key)
        if key not in self.cache:
            self.cache[key] = self._stored_values[key] = yield False, self.simulation.storage.read, key
        previous_value = self.cache[key]
        if not request.is_write:
            return previous_value
        if not self.is_caller_connected(attempt):
            raise NotOwnerError
        self.simulation.invariants.check_write_start(attempt)
        if key in self.backlog or self.may_defer_writes():
            self.cache[key] = request.value
            if key not in self.backlog:
                self.backlog[key] = False
                self.call_later(WRITE_BACK_DELAY, self._start_flush, key)
            return previous_value
        del self.cache[key]  # it stays discarded if the write fails
        yield from self._store_value(key, request.value)
        self.cache[key] = request.value
        return previous_value

    def _start_flush(self, key):
        if key in self.backlog and key not in self._flushing_keys:
            self._flushing_keys.add(key)
            self._executor.submit_task(key, self._flush_in_background(key))

    def _flush_in_background(self, key):
        try:
            yield from self._flush_key(key)
        except NotOwnerError, ConflictError:
            pass
        except StorageError:
            self.probe.schedule_probe(0)
        self._flushing_keys.remove(key)

    def _flush_key(self, key):
        if key not in self.backlog:
            return
        try:
            try:
                yield from self._store_value(key, self.cache[key])
            except ConflictError:
                yield from self.overwrite_late_write(key)
        except Exception:
            if key in self.backlog:
                self.backlog[key] = True
                self.call_later(FLUSH_RETRY_DELAY, self._start_flush, key)
            raise
        del self.backlog[key]

    def overwrite_late_write(self, key):
        """A version that is read under the lease predates any successor, so the backlog supersedes it."""
        stored_value = yield False, self.simulation.storage.read, key
        if not self.has_lease:
            raise NotOwnerError
        self._stored_values[key] = stored_value
        yield from self._store_value(key, self.cache[key])

    def _store_value(self, key, value):
        storage = self.simulation.storage
        if self.pod.get_time() >= max(self.lease_deadline, self._flush_deadline):
            raise NotOwnerError
        if storage.fencing is Fencing.CONDITIONAL_WRITES:
            yield True, storage.write_conditionally, key, value, self._stored_values[key]
            self._stored_values[key] = value
            return
        while True:
            if self._staging_directory is None:
                if not self.has_lease:
                    raise NotOwnerError
                self._staging_directory = storage.create_staging_directory(self.epoch, self.uid)
            directory = self._staging_directory
            try:
                yield True, storage.rename_from_staging, key, value, directory
                return
            except (StagingRemovedError, OperationTimeoutError, TaskInterruptedError) as error:
                # Creating the next directory removes this one, which fences a write that is still in transit.
                if self._staging_directory == directory:
                    self._staging_directory = None
                if not isinstance(error, StagingRemovedError):
                    raise
