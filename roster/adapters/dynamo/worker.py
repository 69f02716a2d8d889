"""What a Dynamo worker reports on its system port."""

from typing import Any

import httpx
from attrs import frozen

from roster.adapters.worker.http import send_request
from roster.adapters.worker.metrics import read_samples, sum_samples
from roster.core.probes import ProbeError, ProbeErrorKind
from roster.daemon.http_client import HttpResponse
from roster.serialization import DecodeError, load_json

IN_FLIGHT_METRIC = "dynamo_component_inflight_requests"
DEFAULT_ENDPOINT = "generate"
DEFAULT_MODEL_TYPE = "Chat"
MAX_NAME_LENGTH = 256


@frozen
class WorkerIdentity:
    instance_id: int
    endpoint: str = DEFAULT_ENDPOINT
    model: str = ""
    """Empty if the worker does not show its model card, which it does only with Kubernetes discovery."""
    model_type: str = DEFAULT_MODEL_TYPE
    """The APIs that the model serves, such as `Chat | Completions`."""
    has_kubernetes_discovery: bool = False

    @property
    def is_chat_model(self) -> bool:
        return "Chat" in self.model_type

    @property
    def is_text_model(self) -> bool:
        return self.is_chat_model or "Completions" in self.model_type


class WorkerClient:
    def __init__(self, url: httpx.URL) -> None:
        self._url = url

    async def fetch_health(self) -> HttpResponse | ProbeError:
        return await send_request(self._url.join("/health"))

    async def fetch_identity(self) -> WorkerIdentity | ProbeError:
        metadata = await self._fetch_metadata()
        if isinstance(metadata, ProbeError):
            return metadata
        try:
            card, endpoint = ({}, DEFAULT_ENDPOINT) if metadata is None else _parse_model_card(metadata)
            model = parse_name(card.get("display_name", ""))
            model_type = parse_name(card.get("model_type", DEFAULT_MODEL_TYPE))
        except DecodeError as error:
            return ProbeError(ProbeErrorKind.INVALID_RESPONSE, f"its /metadata {error}")
        page = await self._fetch_metrics()
        if isinstance(page, ProbeError):
            return page
        try:
            samples = read_samples(page, IN_FLIGHT_METRIC)
            labels = next(s.labels for s in samples if s.labels.get("dynamo_endpoint") == endpoint)
            instance_id = int(labels["worker_id"], 16)
        except StopIteration, KeyError, ValueError:
            detail = f"shows no {IN_FLIGHT_METRIC} with a worker_id for the endpoint {endpoint}"
            return ProbeError(ProbeErrorKind.INVALID_RESPONSE, detail)
        return WorkerIdentity(instance_id % 2**64, endpoint, model, model_type, metadata is not None)

    async def count_requests(self, endpoint: str) -> int | ProbeError:
        page = await self._fetch_metrics()
        if isinstance(page, ProbeError):
            return page
        if IN_FLIGHT_METRIC.encode() not in page:
            return 0  # the worker has not begun to serve
        try:
            samples = read_samples(page, IN_FLIGHT_METRIC)
        except DecodeError as error:
            return ProbeError(ProbeErrorKind.INVALID_RESPONSE, str(error))
        return sum_samples([sample for sample in samples if sample.labels.get("dynamo_endpoint") == endpoint])

    async def _fetch_metrics(self) -> bytes | ProbeError:
        response = await send_request(self._url.join("/metrics"))
        if isinstance(response, ProbeError):
            return response
        if response.status != 200:
            return ProbeError(
                ProbeErrorKind.INVALID_RESPONSE, f"answers /metrics with HTTP {response.status}"
            )
        return response.body

    async def _fetch_metadata(self) -> bytes | ProbeError | None:
        """Return None unless the worker uses Kubernetes discovery."""
        response = await send_request(self._url.join("/metadata"))
        if isinstance(response, ProbeError):
            return response
        if response.status not in (200, 404):
            return ProbeError(
                ProbeErrorKind.INVALID_RESPONSE, f"answers /metadata with HTTP {response.status}"
            )
        return response.body if response.status == 200 else None


def _parse_model_card(metadata: bytes) -> tuple[dict[str, Any], str]:
    """Return the base model's card, or an empty one, and the endpoint that serves it."""
    try:
        # The card of a LoRA adapter has a suffix, and can be unloaded at any time.
        models = [
            item for item in load_json(metadata)["model_cards"].values() if not item.get("model_suffix")
        ]
        if not models:
            return {}, DEFAULT_ENDPOINT
        return dict(models[0]["card_json"]), parse_name(models[0]["endpoint"])
    except LookupError, TypeError, AttributeError, ValueError:
        raise DecodeError("has no valid model_cards") from None


def parse_name(value: object) -> str:
    """Return `value` if it is safe to put in a request and in a reason. Otherwise raise DecodeError."""
    if not (isinstance(value, str) and len(value) <= MAX_NAME_LENGTH and value.isprintable()):
        raise DecodeError("has an invalid name")
    return value


def parse_uptime(health_body: bytes) -> int | None:
    try:
        return int(load_json(health_body)["uptime"]["secs"])
    except LookupError, TypeError, ValueError, OverflowError:
        return None
