"""Requests to one Dynamo frontend: which workers it lists, and whether it routes to one."""

from enum import Enum, auto
from typing import NamedTuple

import httpx
from attrs import frozen

from roster.adapters.dynamo.worker import WorkerIdentity, parse_name
from roster.adapters.worker.http import send_request
from roster.core.probes import ProbeError, ProbeErrorKind
from roster.daemon.http_client import HttpResponse
from roster.serialization import DecodeError, load_json

INFERENCE_TIMEOUT = 30.0
"""An engine's first request can be slow."""
ATTEMPT_COUNT = 3
"""With several namespaces a frontend draws one at random, and refuses a worker that is in another."""
MAX_MODEL_COUNT = 20


class Instance(NamedTuple):
    instance_id: int
    namespace: str
    endpoint: str


class Outcome(Enum):
    ROUTED = auto()
    UNREACHABLE = auto()
    NOT_LISTED = auto()
    """The frontend has not discovered the worker."""
    NOT_COMMITTED = auto()
    """It has discovered the worker, and does not route to it."""
    PINNING_IGNORED = auto()


@frozen
class RoutingResult:
    outcome: Outcome
    detail: str = ""
    shared_namespace: str = ""
    """The worker's namespace, if other workers are in it too."""


class FrontendClient:
    def __init__(self, url: httpx.URL) -> None:
        self._url = url

    async def list_instances(self) -> list[Instance] | ProbeError:
        """A frontend lists its instances even while its own health check fails."""
        response = await send_request(self._url.join("/health"))
        if isinstance(response, ProbeError):
            return response
        try:
            instances = load_json(response.body)["instances"]
            return [
                Instance(item["instance_id"], parse_name(item["namespace"]), item["endpoint"])
                for item in instances
            ]
        except DecodeError, LookupError, TypeError:
            return ProbeError(
                ProbeErrorKind.INVALID_RESPONSE, f"lists no instances in /health (HTTP {response.status})"
            )

    async def check_routing(self, worker: WorkerIdentity) -> RoutingResult:
        """Send a request of one token that is pinned to `worker`, and check which worker served it."""
        instances = await self.list_instances()
        if isinstance(instances, ProbeError):
            return RoutingResult(Outcome.UNREACHABLE, instances.detail)
        instances = [instance for instance in instances if instance.endpoint == worker.endpoint]
        # Each refused request counts as an error in the frontend's metrics, so none is sent before this.
        own = next((instance for instance in instances if instance.instance_id == worker.instance_id), None)
        if own is None:
            return RoutingResult(Outcome.NOT_LISTED)
        detail = "it lists no model"
        for model in [worker.model] if worker.model else await self._list_models():
            for _ in range(ATTEMPT_COUNT):
                response = await self._send_pinned_request(worker, model)
                if isinstance(response, ProbeError):
                    return RoutingResult(Outcome.UNREACHABLE, response.detail)
                if response.status == 200:
                    return _evaluate_completion(response.body, worker)
                detail = f"HTTP {response.status}"
                if response.status != 400:
                    break
        is_shared = any(instance.namespace == own.namespace and instance != own for instance in instances)
        return RoutingResult(Outcome.NOT_COMMITTED, detail, own.namespace if is_shared else "")

    async def _list_models(self) -> list[str]:
        response = await send_request(self._url.join("/v1/models"))
        try:
            models = load_json(response.body)["data"] if isinstance(response, HttpResponse) else []
            return [parse_name(model["id"]) for model in models[:MAX_MODEL_COUNT]]
        except DecodeError, LookupError, TypeError:
            return []

    async def _send_pinned_request(self, worker: WorkerIdentity, model: str) -> HttpResponse | ProbeError:
        path, prompt = "/v1/completions", dict[str, object](prompt="ping")
        if worker.is_chat_model:
            path, prompt = "/v1/chat/completions", {"messages": [{"role": "user", "content": "ping"}]}
        body = {"model": model, **prompt, "max_tokens": 1, "nvext": {"extra_fields": ["worker_id"]}}
        headers = {"x-dynamo-worker-instance-id": str(worker.instance_id)}
        return await send_request(self._url.join(path), body, headers, INFERENCE_TIMEOUT)


def _evaluate_completion(body: bytes, worker: WorkerIdentity) -> RoutingResult:
    try:
        completion = load_json(body)
        if "choices" in completion and not completion.get("nvext"):
            return RoutingResult(Outcome.PINNING_IGNORED)
        worker_ids = list(completion["nvext"]["worker_id"].values())  # for prefill and for decode
    except DecodeError, LookupError, TypeError, AttributeError:
        return RoutingResult(Outcome.UNREACHABLE, "answers a pinned request with an invalid completion")
    if worker.instance_id in worker_ids:
        return RoutingResult(Outcome.ROUTED)
    return RoutingResult(Outcome.NOT_COMMITTED, "another worker served the pinned request")
