"""The input and the output of the membership state machine."""

from attrs import frozen

from roster.core.pods import Slot
from roster.sharding.handoff import CoordinatorDecision
from roster.sharding.table import MemberStatus, Phase, StorageAccess, Table


@frozen
class ShardMap:
    """The table as a node acts on it. In the FENCE phase a data node owns no key."""

    epoch: int
    phase: Phase
    slots: tuple[Slot, ...]

    @classmethod
    def from_table(cls, table: Table) -> ShardMap:
        """Nodes serve from the commit on, because every former owner is fenced by then."""
        return cls(table.epoch, Phase.OPEN if table.phase is Phase.COMMIT else table.phase, table.slots)


EMPTY_SHARD_MAP = ShardMap(0, Phase.FENCE, ())


@frozen
class NodeStatus:
    is_up: bool = False
    """Its agent is connected and responds."""
    applied_shard_map: ShardMap | None = None
    """None until the node has applied the last shard map that it was sent."""
    is_fenced: bool = False
    """A data node owns no key and has no cached object, or has no process."""


@frozen
class LocalState:
    frontend: NodeStatus = NodeStatus()
    data_node: NodeStatus = NodeStatus()
    storage: StorageAccess | None = None
    """None while the data node is not up."""
    is_storage_verified: bool = False
    """Both nodes can use storage, and no member has failed to see what the data node wrote."""
    is_stopping: bool = False
    """The data node has received SIGTERM."""
    is_save_failed: bool = False
    """The cached table could not be persisted."""


@frozen
class Plan:
    """The desired state from now on. Applying a plan twice has the effect of applying it once."""

    member_status: MemberStatus
    frontend_shard_map: ShardMap
    data_node_shard_map: ShardMap
    is_owner: bool
    """`data_node_shard_map` gives this pod's data node keys."""
    lease_deadline: float
    """Until when the data node may act on its shard map."""
    peers_to_poll: frozenset[Slot]
    should_read_table: bool
    decision: CoordinatorDecision
    storage_mismatch: str
    """How this pod's storage differs from a member's, if it does."""
    can_terminate: bool
    """The pod is leaving, and its data node may stop."""
    wake_at: float
    """When to compute the next plan if no input arrives."""
