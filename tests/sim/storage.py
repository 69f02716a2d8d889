"""Storage with either kind of fencing, and its faults. An object's value is also its ETag."""

from enum import StrEnum
from itertools import count
from typing import NamedTuple


class Fencing(StrEnum):
    CONDITIONAL_WRITES = "conditional writes"
    STAGING_DIRECTORIES = "staging directories"


class StorageError(Exception):
    pass


class ConflictError(Exception):
    pass


class StagingRemovedError(Exception):
    pass


class StorageFault(NamedTuple):
    uid: str | None = None
    """The affected pod, or None for all."""
    fails_reads: bool = False
    fails_writes: bool = False
    read_latency: float = 0.0
    write_latency: float = 0.0
    late_write_rate: float = 0.0
    """The probability that a write is in transit for up to MAX_LATE_WRITE_DELAY."""


MAX_LATE_WRITE_DELAY = 35.0
NO_FAULT = StorageFault()


class Storage:
    def __init__(self, simulation, fencing, latency):
        self._simulation = simulation
        self.fencing, self.latency = fencing, latency
        self.values = [0] * simulation.key_count
        self.faults = []
        self._staging_directories = set()
        self._directory_ids = count()

    def add_fault(self, fault):
        self.faults.append(fault)
        for data_node in self._simulation.get_data_nodes():
            data_node.probe.schedule_periodic_probe()

    def remove_fault(self, fault):
        self.faults.remove(fault)

    def get_fault(self, uid):
        """Return the combination of the faults that affect the pod."""
        if not self.faults:
            return NO_FAULT
        faults = [fault[1:] for fault in self.faults if fault.uid in (uid, None)]
        return StorageFault(uid, *map(max, zip(*faults, strict=True)))

    def read(self, key):
        return self.values[key]

    def write_conditionally(self, key, value, expected_value):
        # The agent accepts a conflict with its own data, which is a retry whose response was lost.
        if self.values[key] not in (expected_value, value):
            raise ConflictError
        self.write(key, value)

    def rename_from_staging(self, key, value, directory):
        if directory not in self._staging_directories:
            raise StagingRemovedError
        self.write(key, value)

    def write(self, key, value):
        self._simulation.invariants.check_storage_write(key, value)
        self.values[key] = value

    def create_staging_directory(self, epoch, uid):
        """Also remove the directories of earlier epochs and of this pod."""
        if self.get_fault(uid).fails_writes:
            raise StorageError
        directory = epoch, uid, next(self._directory_ids)
        self._staging_directories = {
            other for other in self._staging_directories if other[0] >= epoch and other[1] != uid
        } | {directory}
        return directory
