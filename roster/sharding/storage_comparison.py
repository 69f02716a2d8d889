"""Compares this pod's storage with that of the members."""

from collections.abc import Iterable, Mapping
from math import inf

from attrs import evolve

from roster.core.pods import Pod
from roster.sharding.table import MemberStatus, StorageAccess

_UNKNOWN_ACCESS = StorageAccess("", is_writable=False, is_usable=False)


class StorageComparison:
    def __init__(self) -> None:
        self.isolated_since = inf
        """Since when this member's storage has been worse than its successor's."""
        self._last_access = _UNKNOWN_ACCESS
        self._member_accesses: dict[str, StorageAccess] = {}

    def update_own_access(self, access: StorageAccess | None, *, is_up: bool) -> StorageAccess | None:
        """Return the access to report. It keeps its identity until a restarted data node has read one."""
        if access and (access.identity or access.is_usable):
            self._last_access = access
            return access
        return evolve(self._last_access, is_usable=False) if is_up else None

    def compare_with_successor(
        self, own: StorageAccess | None, successor: MemberStatus | None, now: float
    ) -> None:
        other = successor.storage if successor and successor.can_stay else None
        is_isolated = own is not None and other is not None and other.is_better_than(own)
        self.isolated_since = min(self.isolated_since, now) if is_isolated else inf

    def record_peer(self, uid: str, access: StorageAccess | None, *, is_member: bool) -> None:
        if access and access.identity and (is_member or uid in self._member_accesses):
            self._member_accesses[uid] = access

    def clear_members(self) -> None:
        self._member_accesses.clear()

    def find_mismatch(self, own: StorageAccess | None, pods: Mapping[str, Pod]) -> str:
        """Return how a candidate's storage differs from a recorded member's, or "" if it does not.

        A member counts for as long as its pod exists. Otherwise the candidate could replace members that are
        briefly down, and they could never join again.
        """
        if own is None or not own.is_usable:
            return ""
        for uid, access in self._member_accesses.items():
            pod = pods.get(uid)
            if pod and not pod.is_finished and (mismatch := own.find_mismatch(access)):
                return f"{mismatch} {pod.name}"
        return ""


def is_storage_compatible(candidate: MemberStatus, members: Iterable[StorageAccess | None]) -> bool:
    """Return True if `candidate` matches `members`. None stands for a release that reports no storage."""
    if candidate.storage is None:
        return True
    known = [access for access in members if access != _UNKNOWN_ACCESS]
    return bool(known) and not any(access and candidate.storage.find_mismatch(access) for access in known)
