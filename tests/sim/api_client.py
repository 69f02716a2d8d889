"""A daemon's use of the API server: table reads and writes, one at a time, and both watches."""

from tests.sim.network import API

REQUEST_TIMEOUT = 3.0
RELIST_DELAY = 1.0
MAX_SILENT_WATCH_DURATION = 20.0


class ApiClient:
    def __init__(self, daemon):
        self._daemon, self._simulation = daemon, daemon.simulation
        self._network, self._api = daemon.simulation.network, daemon.simulation.api
        self.is_busy = False
        self._is_relisting = False
        self._listed_at = None
        self._sent_list_count = self._received_list_count = 0

    def send_request(self, proposal, now):
        """Write `proposal`, or read the table if it is None."""
        simulation, daemon = self._simulation, self._daemon
        self.is_busy = True
        simulation.counts["API calls"] += 1
        if self._network.draw_delivery(daemon.uid, API):
            # It takes effect even if the daemon has been killed by then.
            request = proposal, daemon.machine.cache.revision.resource_version, now
            delay = self._network.draw_latency()
            if self._api.request_delays:
                delay += simulation.random.random() * max(self._api.request_delays)
            simulation.call_later(delay, self._serve_request, *request)
        else:
            daemon.call_later(simulation.random.uniform(0.5, REQUEST_TIMEOUT), self._finish_request)

    def notify_table_change(self):
        network, daemon, api = self._network, self._daemon, self._api
        for _ in range(1 + network.draw_message_fault()):
            if network.draw_delivery(daemon.uid, API):
                daemon.call_later(network.draw_latency(), self._handle_table_event, api.table, api.revision)

    def notify_pod_change(self):
        if self._is_relisting:
            return
        if self._network.draw_delivery(self._daemon.uid, API):
            self._send_pods()
        else:
            self.relist_pods(self._simulation.random.uniform(RELIST_DELAY, MAX_SILENT_WATCH_DURATION))

    def relist_pods(self, delay=0.0):
        self._is_relisting = True
        self._daemon.call_later(delay, self._list_pods)

    def _serve_request(self, proposal, expected_version, sent_at):
        daemon, api, network = self._daemon, self._api, self._network
        is_successful = proposal is None or api.compare_and_swap(proposal, expected_version, daemon.uid)
        if not network.draw_delivery(daemon.uid, API):
            daemon.call_later(REQUEST_TIMEOUT, self._finish_request)
        elif is_successful:
            result = api.table, api.revision, sent_at
            daemon.call_later(network.draw_latency(), self._handle_result, *result)
        else:
            daemon.call_later(network.draw_latency(), self._handle_conflict)

    def _handle_result(self, table, revision, sent_at):
        daemon = self._daemon
        daemon.machine.cache.apply_read_result(table, revision, sent_at, daemon.pod.get_time())
        self._finish_request()

    def _handle_conflict(self):
        self._daemon.machine.cache.invalidate(self._daemon.pod.get_time())
        self._finish_request()

    def _finish_request(self):
        self.is_busy = False
        self._daemon.reconcile()

    def _handle_table_event(self, table, revision):
        daemon = self._daemon
        if daemon.machine:
            daemon.machine.cache.apply_watch_event(table, revision, daemon.pod.get_time())
            daemon.request_reconcile()

    def _list_pods(self):
        if not self._is_relisting:
            return
        if self._network.draw_delivery(self._daemon.uid, API):
            self._is_relisting, self._listed_at = False, self._daemon.pod.get_time()
            self._send_pods()
        else:
            self._daemon.call_later(RELIST_DELAY, self._list_pods)

    def _send_pods(self):
        self._sent_list_count += 1
        event = self._sent_list_count, list(self._api.pods.values()), self._listed_at
        self._daemon.call_later(self._network.draw_latency(), self._handle_pods, *event)

    def _handle_pods(self, list_count, pods, listed_at):
        if list_count > self._received_list_count:
            self._received_list_count = list_count
            self._daemon.update_pods(pods, listed_at)
