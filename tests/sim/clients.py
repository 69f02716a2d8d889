"""The load. A key has one write in flight at most, so its values increase in the order of the writes."""

from tests.sim.frontend import Outcome

MEAN_REQUEST_INTERVAL = 0.4
WRITE_FRACTION = 0.6
UNREPEATABLE_FRACTION = 0.2
SHORT_TIMEOUT_FRACTION = 0.2
MAX_PENDING_REQUESTS = 12


class Request:
    def __init__(self, key, value, is_repeatable, started_at):
        self.key, self.value, self.is_write = key, value, value is not None
        self.is_repeatable, self.started_at = is_repeatable, started_at
        self.outcome = self.min_value = self.retry_delay = None


class Clients:
    def __init__(self, simulation):
        self._simulation = simulation
        self.pending_requests = {}
        self.is_generating_load = False
        self._written_keys = set()
        self._last_value = 0

    def start_load(self):
        self.is_generating_load = True
        self._generate_load()

    def send_random_request(self):
        random = self._simulation.random
        if self.is_generating_load and len(self.pending_requests) < MAX_PENDING_REQUESTS:
            key = int(random.random() * self._simulation.key_count)
            self._send_to_random_pod(key, is_write=random.random() < WRITE_FRACTION)

    def send_request(self, pod, key, *, is_write, is_repeatable=True, timeout=None):
        simulation = self._simulation
        if is_write:
            assert key not in self._written_keys, f"key {key} already has a write in flight"
            self._written_keys.add(key)
            self._last_value += 1
        request = Request(key, self._last_value if is_write else None, is_repeatable, simulation.now)
        self.pending_requests[request] = None
        simulation.invariants.record_request(request)
        if timeout:
            simulation.call_later(timeout, pod.frontend.finish_request, request, Outcome.CLIENT_TIMEOUT)
        pod.frontend.accept_request(request)
        return request

    def handle_response(self, request, outcome, value):
        simulation = self._simulation
        request.outcome = outcome
        del self.pending_requests[request]
        simulation.counts[f"requests: {outcome}"] += 1
        simulation.invariants.check_response(request, value)
        if request.is_write:
            self._written_keys.remove(request.key)
            if outcome is not Outcome.OK and simulation.random.random() < 0.5:
                # A newer value is what a failed write could overwrite.
                simulation.call_later(0.05, self._send_to_random_pod, request.key, True)

    def _generate_load(self):
        if self.is_generating_load:
            self.send_random_request()
            delay = 2 * MEAN_REQUEST_INTERVAL * self._simulation.random.random()
            self._simulation.call_later(delay, self._generate_load)

    def _send_to_random_pod(self, key, is_write):
        """Pods that have lost their readiness get requests too, as they do on open connections."""
        random = self._simulation.random
        pods = [pod for pod in self._simulation.pods.values() if pod.is_routable]
        if pods and self.is_generating_load:
            is_write = is_write and key not in self._written_keys
            self.send_request(
                random.choice(pods),
                key,
                is_write=is_write,
                is_repeatable=not is_write or random.random() >= UNREPEATABLE_FRACTION,
                timeout=6 * random.random() ** 3 if random.random() < SHORT_TIMEOUT_FRACTION else None,
            )
