"""Links between pods, and from pods to the API server."""

from collections import Counter

API = "api"
MAX_LATENCY = 0.01
MAX_DELAY = 2.5


class Network:
    def __init__(self, random):
        self._random = random
        self.message_fault_rate = 0.0
        """The probability that a message is lost, and also that it is delayed or duplicated."""
        self.blocked_links = Counter()
        """For each (caller, callee), the number of partitions that block it."""

    def block_links(self, links):
        self.blocked_links.update(links)

    def unblock_links(self, links):
        self.blocked_links -= Counter(links)

    def is_connected(self, caller, callee):
        return (caller, callee) not in self.blocked_links

    def draw_message_fault(self):
        return self.message_fault_rate > 0 and self._random.random() < self.message_fault_rate

    def draw_delivery(self, caller, callee):
        if self.blocked_links and (caller, callee) in self.blocked_links:
            return False
        return not self.message_fault_rate or self._random.random() >= self.message_fault_rate

    def draw_latency(self):
        if self.message_fault_rate and self._random.random() < self.message_fault_rate:
            return self._random.uniform(0.1, MAX_DELAY)
        return self._random.random() * MAX_LATENCY


def build_peer_links(uids, other_uids):
    """Return the links in both directions between `uids` and the rest of `other_uids`."""
    outbound = [(uid, other) for uid in uids for other in other_uids if other not in uids]
    return outbound + [(callee, caller) for caller, callee in outbound]


def build_api_links(uids):
    return [(uid, API) for uid in uids]
