"""Runs a dn's tasks, one at a time for each key. A task is a generator that yields storage operations."""

from collections import deque

from tests.sim.storage import MAX_LATE_WRITE_DELAY, ConflictError, StagingRemovedError, StorageError

OPERATION_TIMEOUT, SHORT_OPERATION_TIMEOUT = 20.0, 5.0


class OperationTimeoutError(StorageError):
    pass


class TaskInterruptedError(Exception):
    pass


class Task:
    __slots__ = ("generator", "key", "operation", "request")

    def __init__(self, key, generator, request):
        self.key, self.generator, self.request = key, generator, request
        self.operation = None


class KeyExecutor:
    def __init__(self, data_node, on_idle):
        self._data_node, self._simulation, self._on_idle = data_node, data_node.simulation, on_idle
        self._queues = {}

    @property
    def is_idle(self):
        return not self._queues

    def submit_task(self, key, generator, request=None):
        """`request` is None for a background flush, which is never interrupted."""
        task = Task(key, generator, request)
        if key in self._queues:
            self._queues[key].append(task)
        else:
            self._queues[key] = deque([task])
            self._resume_task(task, None, None, None)

    def interrupt_calls(self, include_writes):
        for task in [queue[0] for queue in self._queues.values()]:
            if task.request and (include_writes or not task.request.is_write):
                self._resume_task(task, task.operation, None, TaskInterruptedError())

    def _resume_task(self, task, operation, result, error):
        if operation is not task.operation:
            return  # it has timed out or been interrupted
        queue = self._queues[task.key]
        while True:
            try:
                task.operation = task.generator.throw(error) if error else task.generator.send(result)
            except StopIteration:
                task.operation = None
                queue.popleft()
            else:
                self._send_operation(task)
                return
            if not queue:
                break
            task, result, error = queue[0], None, None
        del self._queues[task.key]
        if not self._queues:
            self._on_idle()

    def _send_operation(self, task):
        simulation, data_node, operation = self._simulation, self._data_node, task.operation
        random, fault = simulation.random, simulation.storage.get_fault(data_node.uid)
        is_write = operation[0]
        latency = simulation.storage.latency + (fault.write_latency if is_write else fault.read_latency)
        latency *= 0.5 + random.random()
        if is_write and fault.late_write_rate and random.random() < fault.late_write_rate:
            latency = random.random() * MAX_LATE_WRITE_DELAY
        if fault.fails_writes if is_write else fault.fails_reads:
            data_node.call_later(latency, self._resume_task, task, operation, None, StorageError())
            return
        # Once sent, an operation reaches storage whatever happens to the dn.
        simulation.call_later(latency, self._apply_operation, task, operation)
        timeout = OPERATION_TIMEOUT if data_node.is_storage_verified else SHORT_OPERATION_TIMEOUT
        if latency > timeout:
            data_node.call_later(timeout, self._resume_task, task, operation, None, OperationTimeoutError())

    def _apply_operation(self, task, operation):
        _, function, *arguments = operation
        result = error = None
        try:
            result = function(*arguments)
        except (ConflictError, StagingRemovedError) as refusal:
            self._simulation.counts["writes refused by fencing"] += 1
            error = refusal
        self._data_node.call_later(0, self._resume_task, task, operation, result, error)
