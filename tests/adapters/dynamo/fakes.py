"""A Dynamo worker and a frontend on real sockets. Their responses have the shapes of Dynamo 1.6.1."""

import json
from collections import Counter

import httpx
import trio
from attrs import evolve

from roster.adapters.dynamo.adapter import FRONTEND_PORT_NAME
from roster.adapters.worker.http import send_request
from roster.core.pods import Address, Pod, Ports
from roster.loopback.waiting import wait_until
from tests.fakes.server import serve

# Above the ephemeral range. Each test has its own subnet.
WORKER_PORT, FRONTEND_PORT = 61590, 61580
MODEL = "org/model"


class FakeServer:
    def __init__(self, nursery, host, port):
        self._nursery, self.host, self._port = nursery, host, port
        self.overrides = {}
        """By path: a status and a body, or a handler of the reply."""
        self.request_counts = Counter()

    async def start(self):
        self._stopped = trio.Event()

        async def run_server(task_status):
            await serve(self._handle_request, self.host, self._port, task_status=task_status)
            self._stopped.set()

        _, self._cancel_scope = await self._nursery.start(run_server)
        return self

    async def stop(self):
        self._cancel_scope.cancel()
        await self._stopped.wait()

    async def wait_for_requests(self, path="/health", count=3):
        """Wait for `count` more requests, which shows that the daemon has acted on the earlier responses."""
        expected_count = self.request_counts[path] + count
        await wait_until(lambda: self.request_counts[path] >= expected_count)

    async def _handle_request(self, request, reply):
        self.request_counts[request.path] += 1
        response = self.overrides.get(request.path) or self.build_response(request)
        if callable(response):
            await response(reply)
        else:
            status, body = response
            await reply.send(body, status)


class FakeWorker(FakeServer):
    def __init__(self, nursery, host, instance_id):
        super().__init__(nursery, host, WORKER_PORT)
        self.instance_id, self.namespace, self.endpoint = instance_id, "dynamo-v1", "generate"
        self.card = {"display_name": MODEL, "model_type": "Chat | Completions"}
        self.has_kubernetes_discovery = self.is_healthy = True
        self.uptime, self.in_flight_count = 100, 0

    def build_response(self, request):
        match request.path:
            case "/health":
                return 200 if self.is_healthy else 503, {"uptime": {"secs": self.uptime, "nanos": 0}}
            case "/metadata" if self.has_kubernetes_discovery:
                model = {"type": "Model", "endpoint": self.endpoint, "card_json": self.card}
                adapter = model | {"model_suffix": "lora", "card_json": {"display_name": "lora"}}
                return 200, {"model_cards": {"a": adapter, "b": model} if self.card else {}}
            case "/metrics":
                name, label = "dynamo_component_inflight_requests", f'worker_id="{self.instance_id:x}"'
                counts = {"worker_kv_query_source_1": 1, self.endpoint: self.in_flight_count}
                lines = [f'{name}{{dynamo_endpoint="{key}",{label}}} {n}' for key, n in counts.items()]
                return 200, "\n".join([f"# TYPE {name} gauge", *lines, ""]).encode()
        return 404, b"not found"


class FakeFrontend(FakeServer):
    def __init__(self, nursery, api, name, host):
        super().__init__(nursery, host, FRONTEND_PORT)
        self._api, self.name = api, name
        self.listed_workers, self.routed_workers = set(), set()
        self.served_counts = Counter()
        """By worker."""
        self.is_pinning_enabled = True

    def publish_pod(self, **fields):
        address = Address(self.host, Ports(**{FRONTEND_PORT_NAME: FRONTEND_PORT}))
        pod = self._api.pods.get(self.name) or Pod(self.name, f"uid-{self.name}", address, is_ready=True)
        self._api.put_pod(evolve(pod, **fields))

    def register_worker(self, worker):
        self.listed_workers.add(worker)
        self.routed_workers.add(worker)

    def drop_worker(self, worker):
        self.listed_workers.discard(worker)
        self.routed_workers.discard(worker)

    async def send_client_request(self):
        """Return the status code of a request that is not pinned."""
        url = httpx.URL(f"http://{self.host}:{FRONTEND_PORT}/v1/completions")
        return (await send_request(url, {"model": MODEL, "prompt": "hello"}, timeout=60)).status

    def build_response(self, request):
        match request.path:
            case "/health":
                instances = [
                    {"endpoint": w.endpoint, "namespace": w.namespace, "instance_id": w.instance_id}
                    for w in self.listed_workers
                ]
                return 200, {"status": "healthy", "instances": instances}
            case "/v1/models":
                return 200, {"data": [{"id": "other"}, {"id": MODEL}]}
        return self._complete_request(request)

    def _complete_request(self, request):
        body = json.loads(request.body)
        prompt_field = {"/v1/chat/completions": "messages", "/v1/completions": "prompt"}[request.path]
        if body["model"] != MODEL or not self.routed_workers:
            return 404, {"message": "Model not found"}
        if prompt_field not in body:
            return 400, {"message": "Invalid request"}
        if not self.is_pinning_enabled:
            return 200, {"choices": []}
        pinned_id = request.headers.get("x-dynamo-worker-instance-id")
        worker = next((w for w in self.routed_workers if pinned_id in (None, str(w.instance_id))), None)
        if worker is None:
            return 400, {"message": "Invalid request"}
        self.served_counts[worker] += 1
        return 200, build_completion(worker.instance_id)


def build_completion(instance_id):
    worker_ids = {"prefill_worker_id": instance_id, "decode_worker_id": instance_id}
    return {"choices": [], "nvext": {"worker_id": worker_ids}}
