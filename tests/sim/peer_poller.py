"""Long polls between daemons. A peer responds when its status changes, or after LONG_POLL_TIMEOUT."""

LONG_POLL_TIMEOUT = REQUEST_TIMEOUT = 2.0
INITIAL_RETRY_DELAY, MAX_RETRY_DELAY = 0.2, 1.0


class Poll:
    __slots__ = ("failure_count", "poller", "sent_at", "uid")

    def __init__(self, poller, uid, sent_at, failure_count):
        self.poller, self.uid, self.sent_at, self.failure_count = poller, uid, sent_at, failure_count


class PeerPoller:
    def __init__(self, daemon):
        self.daemon, self._simulation, self._network = daemon, daemon.simulation, daemon.simulation.network
        self._outgoing_polls = {}
        self._incoming_polls = {}
        self.started_at = {}
        """For each peer that is being polled, when that began."""
        self.responses = {}
        """For each peer, its last status and when that arrived."""

    def set_peers(self, uids):
        for uid in self._outgoing_polls.keys() - uids:
            del self._outgoing_polls[uid], self.started_at[uid]
        for uid in sorted(uids - self._outgoing_polls.keys()):
            self.started_at[uid] = self._simulation.now
            self._send_poll(uid, None, 0)

    def publish_status(self):
        for poll in list(self._incoming_polls):
            self._respond(poll)

    def reset_connections(self):
        for poll in self._incoming_polls:
            if self._network.is_connected(poll.poller.daemon.uid, self.daemon.uid):
                poll.poller.daemon.call_later(self._network.draw_latency(), poll.poller.handle_failure, poll)

    def accept_poll(self, poll, known_status):
        daemon = self.daemon
        self._incoming_polls[poll] = True
        if known_status is not None and daemon.plan and daemon.plan.member_status == known_status:
            daemon.call_later(LONG_POLL_TIMEOUT, self._respond, poll)
        elif daemon.is_running:
            self._respond(poll)
        else:
            daemon.call_later(0, self._respond, poll)

    def handle_status(self, poll, status):
        daemon, uid = self.daemon, poll.uid
        if self._outgoing_polls.get(uid) is poll:
            self.responses[uid] = status, self._simulation.now
            daemon.record_peer_status(uid, status, poll.sent_at)
            self._send_poll(uid, status, 0)

    def handle_failure(self, poll, is_refused=False):
        if self._outgoing_polls.get(poll.uid) is poll:
            self.daemon.machine.record_poll_failure(
                poll.uid, self.daemon.pod.get_time(), is_refused=is_refused
            )
            if not poll.failure_count:
                self.daemon.request_reconcile()
            retry = self._outgoing_polls[poll.uid] = Poll(self, poll.uid, None, poll.failure_count + 1)
            delay = min(MAX_RETRY_DELAY, INITIAL_RETRY_DELAY * retry.failure_count)
            self.daemon.call_later(delay, self._retry_poll, retry)

    def _retry_poll(self, retry):
        if self._outgoing_polls.get(retry.uid) is retry:
            self._send_poll(retry.uid, None, retry.failure_count)

    def _send_poll(self, uid, known_status, failure_count):
        simulation, daemon = self._simulation, self.daemon
        simulation.counts["peer requests"] += 1
        poll = self._outgoing_polls[uid] = Poll(self, uid, daemon.pod.get_time(), failure_count)
        timeout = REQUEST_TIMEOUT + (LONG_POLL_TIMEOUT if known_status else 0)
        pod, is_refused = simulation.pods.get(uid), False
        if pod and self._network.draw_delivery(daemon.uid, uid):
            if pod.daemon:
                pod.daemon.peer_poller.accept_poll(poll, known_status)
            else:
                timeout, is_refused = self._network.draw_latency(), True
        daemon.call_later(timeout, self.handle_failure, poll, is_refused)

    def _respond(self, poll):
        poller, plan, network = poll.poller, self.daemon.plan, self._network
        if self._incoming_polls.pop(poll, False) and network.is_connected(poller.daemon.uid, poll.uid):
            if plan:
                poller.daemon.call_later(
                    network.draw_latency(), poller.handle_status, poll, plan.member_status
                )
            else:
                poller.daemon.call_later(network.draw_latency(), poller.handle_failure, poll)
