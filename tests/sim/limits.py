"""The stated limits of the design. Schedules do not avoid them: each is recognized when it arises."""

from enum import StrEnum

from roster.sharding.table import Phase
from tests.sim.storage import Fencing


class Limit(StrEnum):
    FORCE_DELETION = "a force-deleted member still runs, and no member has confirmed the fence"
    UNDETECTED_ROLLBACK = "a rollback has undone a change of members, and no daemon has detected it"
    EPOCH_REUSE = "the table has been lost with every daemon that knew its epoch, on POSIX storage"
    BACKLOG_IN_RECOVERY = "a dn could not store its write-back backlog during a recovery"
    NO_STORAGE_REFERENCE = "no member is left with which a candidate has compared its storage"


class LimitReachedError(Exception):
    """An invariant does not hold, because of a stated limit. This ends the schedule."""

    def __init__(self, limit):
        super().__init__(limit)
        self.limit = limit


class LimitTracker:
    def __init__(self, simulation):
        self._simulation = simulation
        self.ownership_limit = None
        """Set once two tables may be in force, which can cause stale reads and lost writes too."""
        self.fencing_limit = None
        """Set once storage may accept a former owner's late write."""
        self._is_rollback_undetected = False
        self._highest_committed_epoch = 0

    def record_rollback(self, restored_table):
        history = self._simulation.api.history
        undone_tables = history[history.index(restored_table) :]
        self._is_rollback_undetected |= any(
            table and table.phase is Phase.COMMIT and table.slots != restored_table.slots
            for table in undone_tables
        )

    def record_table_write(self, table):
        if table.is_recovering:
            self._is_rollback_undetected = False
        elif table.phase is Phase.COMMIT:
            is_reused = (
                table.epoch <= self._highest_committed_epoch and self._simulation.api.is_table_replaced
            )
            if is_reused and self._simulation.storage.fencing is Fencing.STAGING_DIRECTORIES:
                self.fencing_limit = Limit.EPOCH_REUSE
            self._highest_committed_epoch = max(self._highest_committed_epoch, table.epoch)

    def record_new_owner(self):
        if self._is_rollback_undetected:
            self.ownership_limit = Limit.UNDETECTED_ROLLBACK

    def record_unconfirmed_commit(self):
        """Call for a commit that only the pod list justifies."""
        simulation = self._simulation
        if any(node.members and node.uid not in simulation.api.pods for node in simulation.get_data_nodes()):
            self.ownership_limit = Limit.FORCE_DELETION

    def excuse_dropped_backlog(self, data_node):
        assignment, history = data_node.assignment, self._simulation.api.history
        is_excused = assignment.phase is Phase.FENCE and any(
            table and table.is_recovering and table.epoch == assignment.epoch for table in history
        )
        if is_excused:
            self.count_limit(Limit.BACKLOG_IN_RECOVERY)
        return is_excused

    def excuse_other_storage(self, pod, members):
        """If the pod could not know better, remove it as an operator would, and return True."""
        pods = self._simulation.pods
        compared_uids = pod.daemon.compared_member_uids if pod.daemon else ()
        if any(member.has_expected_storage for member in members):
            return False
        if any(uid in pods and pods[uid].should_be_member for uid in compared_uids):
            return False
        self.count_limit(Limit.NO_STORAGE_REFERENCE)
        pod.remove()
        return True

    def count_limit(self, limit):
        self._simulation.log_event(f"LIMIT: {limit}")
        self._simulation.counts[f"limit: {limit}"] += 1
