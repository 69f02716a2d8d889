"""One daemon's copy of the table, and the lease under which it may act on that copy."""

from collections.abc import Mapping
from math import inf

from roster.core.revision import Revision
from roster.sharding.peers import UNKNOWN_PEER, PeerState
from roster.sharding.table import INITIAL_VERSION, Phase, Table, TableVersion


class Lease:
    """Until `deadline`, no handoff can commit without this daemon's acknowledgement."""

    def __init__(self, duration: float) -> None:
        self._duration = duration
        self.deadline = -inf

    @property
    def is_revoked(self) -> bool:
        """True until the first renewal, and after `revoke`."""
        return self.deadline == -inf

    def renew(self, confirmed_at: float) -> None:
        self.deadline = max(self.deadline, confirmed_at + self._duration)

    def revoke(self) -> None:
        self.deadline = -inf


class TableCache:
    """The cached table only moves forward. If the stored table does not, the cache is diverged."""

    def __init__(self, uid: str, saved_table: Table | None, lease_duration: float, now: float) -> None:
        self._uid = uid
        self.table = saved_table
        self.adopted_at = now
        self.revision = Revision()
        """The precondition of the next write."""
        self.lease = Lease(lease_duration)
        self.is_diverged = False
        self._diverged_version = INITIAL_VERSION
        self.highest_version = self.version
        """The highest version that is known to have been written."""
        self._highest_version_seen_at = now
        self.read_at = -inf
        self._invalidated_at = -inf

    @property
    def version(self) -> TableVersion:
        return self.table.version if self.table else INITIAL_VERSION

    @property
    def is_stale(self) -> bool:
        """True if the stored table may differ from the cached one, and has not been read since."""
        return self._invalidated_at > self.read_at

    def invalidate(self, now: float) -> None:
        self._invalidated_at = now

    def record_peer_version(self, version: TableVersion, now: float) -> None:
        if version > self.highest_version:
            self.highest_version, self._highest_version_seen_at = version, now
            self.invalidate(now)

    def apply_watch_event(self, stored: Table | None, revision: Revision, now: float) -> None:
        """An event can be late, so it does not renew the lease."""
        if stored is not None and self._is_valid_successor(stored):
            self._adopt(stored, now)
        if stored == self.table and not self.is_diverged:
            self.revision = revision
        else:
            self.invalidate(now)

    def apply_read_result(
        self, stored: Table | None, revision: Revision, request_sent_at: float, now: float
    ) -> None:
        """`stored` was the stored table at some time after `request_sent_at`."""
        self.read_at = max(self.read_at, request_sent_at)
        if stored is not None and self._is_valid_successor(stored):
            self._adopt(stored, now)
        is_current = stored is not None and stored == self.table and stored.version >= self.highest_version
        if is_current and not self.is_diverged:
            self.revision = revision
            self.lease.renew(request_sent_at)
        elif request_sent_at >= self._highest_version_seen_at:
            self.is_diverged, self.revision = True, revision
            self.lease.revoke()
            self.highest_version = max(self.highest_version, stored.version if stored else INITIAL_VERSION)
            self._diverged_version = self.highest_version
        else:
            self.invalidate(now)

    def renew_lease_from_peers(self, peers: Mapping[str, PeerState], now: float) -> None:
        """Renew the lease if no other member has seen a later fence.

        An API outage can leave the members in different phases, so their versions need not be equal.
        """
        table = self.table
        if table is None or self.is_diverged or not table.has_member(self._uid):
            return
        if table.phase is Phase.FENCE:  # once acknowledged, it can be committed without this daemon
            return
        if len(peers) < len(table.slots) - 1:  # saves an idle daemon the iteration over all slots
            return
        # Members that were all down may have been replaced, so they cannot confirm each other.
        confirmed_at, is_any_leased = now, not self.lease.is_revoked
        min_version, max_version = table.confirming_versions
        for uid in table.index_by_uid:
            if uid == self._uid:
                continue
            peer = peers.get(uid, UNKNOWN_PEER)
            status = peer.status
            if status is None or status.is_diverged or not min_version <= status.version <= max_version:
                return
            confirmed_at = min(confirmed_at, peer.request_sent_at)
            is_any_leased |= status.has_lease
        if is_any_leased:
            self.lease.renew(confirmed_at)

    def _is_valid_successor(self, stored: Table) -> bool:
        if stored.version <= max(self.version, self._diverged_version):
            return False
        if self.table is None or Phase.FENCE in (self.table.phase, stored.phase):
            return True
        # A pod gets a slot among new members only after it has acknowledged a fence.
        return stored.slots == self.table.slots or not stored.has_member(self._uid)

    def _adopt(self, stored: Table, now: float) -> None:
        self.table, self.adopted_at, self.is_diverged = stored, now, False
        if stored.version >= self.highest_version:
            self.highest_version, self._highest_version_seen_at = stored.version, now
