"""Pods and their addresses."""

from collections.abc import Iterable, Iterator, Mapping
from ipaddress import ip_address

from attrs import field, frozen


class Ports(Mapping[str, int]):
    """A pod's ports by name: `http` for the daemon, and one for each component of the service."""

    def __init__(self, **ports: int) -> None:
        if invalid_ports := {name: port for name, port in ports.items() if not 0 < port < 65536}:
            raise ValueError(f"ports outside 1..65535: {invalid_ports}")
        self._ports = ports

    def __getitem__(self, name: str) -> int:
        return self._ports[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._ports)

    def __len__(self) -> int:
        return len(self._ports)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Ports) and self._ports == other._ports

    def __hash__(self) -> int:
        return hash(frozenset(self._ports.items()))

    def __repr__(self) -> str:
        return f"Ports({self._ports})"


@frozen
class Address:
    host: str = field(validator=lambda _, __, host: ip_address(host))
    ports: Ports

    def build_url(self, port_name: str) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"http://{host}:{self.ports[port_name]}"


@frozen
class Pod:
    name: str
    uid: str
    address: Address | None = None
    is_terminating: bool = False
    is_finished: bool = False
    """Completed or evicted. It may still show an address that another pod now has."""
    is_ready: bool = False
    is_managed: bool = False
    """Its spec runs roster in lead mode."""
    is_cordoned: bool = False
    """An operator has ordered it out of the table."""
    is_daemon_running: bool = True
    waiting_reason: str = ""
    """The kubelet's reason why a container is not running."""
    workload: str = ""
    """Its controller, such as `deployments/web`."""
    revision: str = ""
    created_at: str = ""
    """In RFC 3339 and UTC, so that the text sorts by time."""
    service: str = ""
    """The `--service` in its spec, if it has one."""
    table_name: str = ""
    """The `--table` in its spec, if it has one."""
    release: str = ""
    """The Helm release that its labels name."""
    restart_count: int = 0
    """Of all its containers."""
    deletion_grace_period: float = 0.0
    """The seconds from its deletion to its end, once it is terminating."""

    @property
    def is_addressable(self) -> bool:
        return self.address is not None and not self.is_finished


@frozen(cache_hash=True)
class Slot:
    """A member's identity and address. The UID identifies it, because names and addresses are reused."""

    uid: str
    pod: str
    address: Address


def build_slots(pods: Iterable[Pod]) -> tuple[Slot, ...]:
    """Return a slot for each addressable pod, in an order that is the same for every daemon."""
    slots = (Slot(pod.uid, pod.name, pod.address) for pod in pods if pod.address and not pod.is_finished)
    return tuple(sorted(slots, key=lambda slot: (slot.pod, slot.uid)))


def build_observed_slots(pods: Iterable[Pod]) -> tuple[Slot, ...]:
    """Return the members of a cluster that has no table."""
    return build_slots(pod for pod in pods if not pod.is_terminating)


def get_successors(slots: tuple[Slot, ...], uid: str) -> tuple[Slot, ...]:
    """Return the other slots in ring order, starting after the slot of `uid`."""
    for index, slot in enumerate(slots):
        if slot.uid == uid:
            return slots[index + 1 :] + slots[:index]
    return slots
