"""What each daemon relays to its predecessor in the ring, so that one daemon polls the members for all.

The collector is the last member in slot order whose daemon responds. Both values start there and end there,
so neither can circulate after its cause has gone.
"""

from attrs import frozen


@frozen
class Relay:
    """The defaults describe a daemon of release 0.1.0, which relays nothing."""

    collector_uid: str | None = None
    """Empty until it is known. None if each daemon must poll the members itself."""
    is_poll_requested: bool | None = None
    """A daemon from here to the collector awaits a poll. None if one of them does not relay requests."""


INITIAL_RELAY = Relay("", False)


def compute_relay(
    previous: Relay, received: Relay | None, uid: str, *, is_last: bool, is_poll_requested: bool
) -> Relay:
    """`received` is from the first successor that responds, or None while there is no such successor."""
    received = received or INITIAL_RELAY
    is_ring_complete = received.is_poll_requested is not None
    if is_last:
        return Relay(uid if is_ring_complete else None, False)
    return Relay(
        previous.collector_uid if received.collector_uid == "" else received.collector_uid,
        (is_poll_requested or received.is_poll_requested) if is_ring_complete else None,
    )
