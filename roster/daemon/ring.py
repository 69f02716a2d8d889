"""This daemon's position in the ring of daemons, and what its successors have reported."""

from roster.core.pods import Slot, get_successors
from roster.core.probes import ProbeError
from roster.core.ring import INITIAL_RELAY, Relay, compute_relay
from roster.core.verdict import ClusterState
from roster.daemon.reports import Report


class Ring:
    def __init__(self) -> None:
        self.uid = ""
        self.slots: tuple[Slot, ...] = ()
        self.successors: tuple[Slot, ...] = ()
        self.reports: dict[Slot, Report | ProbeError | None] = {}
        """Of the successors up to the first whose daemon may be responding. None until it is polled."""
        self.relay = INITIAL_RELAY
        self._slots_by_uid: dict[str, Slot] = {}
        self._later_slot_count = 0

    @property
    def own_slot(self) -> Slot | None:
        return self._slots_by_uid.get(self.uid)

    @property
    def collector(self) -> Slot | None:
        return self._slots_by_uid.get(self.relay.collector_uid or "")

    @property
    def is_follower(self) -> bool:
        """True if another daemon is expected to poll the members for this one."""
        if not self.slots or self.relay.collector_uid in (None, self.uid):
            return False
        # No daemon relays the request of a pod that is not a member, so it can only share a poll that is due.
        report = self._get_successor_report()
        is_idle = report and report.state is ClusterState.READY and not report.is_poll_requested
        return self.own_slot is not None or not is_idle

    @property
    def is_poll_requested_by_peer(self) -> bool:
        report = self._get_successor_report()
        return bool(self.relay.collector_uid == self.uid and report and report.is_poll_requested)

    def set_slots(self, uid: str, slots: tuple[Slot, ...]) -> None:
        self.uid, self.slots, self.successors = uid, slots, get_successors(slots, uid)
        self._slots_by_uid = {slot.uid: slot for slot in slots}
        self._later_slot_count = len(slots) - 1 - slots.index(self.own_slot) if self.own_slot else 0
        self._select_monitored_slots()

    def record_report(self, slot: Slot, report: Report | ProbeError) -> None:
        self.reports[slot] = report
        self._select_monitored_slots()

    def update_relay(self, *, is_poll_requested: bool) -> None:
        report = self._get_successor_report()
        failure_count = sum(isinstance(result, ProbeError) for result in self.reports.values())
        self.relay = compute_relay(
            self.relay,
            Relay(report.collector_uid, report.is_poll_requested) if report else None,
            self.uid,
            is_last=self.own_slot is not None and failure_count >= self._later_slot_count,
            is_poll_requested=is_poll_requested,
        )

    def _get_successor_report(self) -> Report | None:
        report = next(reversed(self.reports.values()), None)
        return report if isinstance(report, Report) else None

    def _select_monitored_slots(self) -> None:
        previous_reports, self.reports = self.reports, {}
        for slot in self.successors:
            self.reports[slot] = previous_reports.get(slot)
            if not isinstance(self.reports[slot], ProbeError):
                break
