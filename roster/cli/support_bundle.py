"""`roster support-bundle`."""

import io
import json
import tarfile
import time
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from datetime import UTC, datetime
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import click

from roster.cli.history import fetch_history
from roster.cli.install import Install, run_on_install, table_options
from roster.cli.options import detected_service_option
from roster.cli.redaction import Redactor
from roster.core.pods import Pod, build_slots
from roster.core.probes import ProbeError
from roster.daemon.pod_client import MAX_STATUS_BYTES
from roster.kubernetes.api import MAX_RESPONSE_BYTES, ApiClient, ApiError
from roster.serialization import load_json, read_limited_body, unstructure
from roster.synchronization import get_first_exception, map_concurrently
from roster.text import escape_unprintable, format_timestamp

LOGGED_CONTAINER_NAMES = ("roster", "sn", "dn")
"""The log of any other container could hold secrets in a form that is not known."""
LOG_LINE_COUNT, LOG_TIMEOUT = 5000, 30.0
MAX_CONCURRENCY = 8
_RELATED_RESOURCES = {
    "services": "",
    "poddisruptionbudgets": "policy/v1",
    "horizontalpodautoscalers": "autoscaling/v2",
    "networkpolicies": "networking.k8s.io/v1",
}


@click.command("support-bundle")
@detected_service_option
@table_options
@click.option(
    "--output",
    "-o",
    "output_path",
    type=click.Path(dir_okay=False, path_type=Path),
    default=lambda: f"roster-{datetime.now(UTC):%Y%m%dT%H%M%SZ}.tar.gz",
    show_default="roster-TIME.tar.gz",
    help="The archive to create. It must not exist.",
)
def support_bundle(output_path: Path, **flags: Any) -> None:
    """Write one archive of the status, history, metrics, logs and manifests.

    It reads no Secret, and removes variables, arguments and annotations that could hold one. What cannot
    be collected is listed in errors.txt.
    """
    bundle = run_on_install(flags, _collect_bundle)
    try:
        bundle.write_archive(output_path)
    except OSError as error:
        raise click.BadParameter(f"{str(output_path)!r}: {error.strerror}", param_hint="'--output'") from None
    for message in bundle.errors:
        click.echo(f"Not collected: {escape_unprintable(message)}", err=True)
    click.echo(f"Wrote {len(bundle.files)} files to {escape_unprintable(output_path)}")


class Bundle:
    def __init__(self) -> None:
        self.files: dict[str, object] = {}
        """By path: text, or a JSON document."""
        self.errors: list[str] = []
        self.redactor = Redactor()

    async def add_file(self, path: str, fetch: Callable[[], Awaitable[object]]) -> None:
        """During an incident some requests fail, and the rest is still of use."""
        try:
            self.files[path] = await fetch()
        except* ApiError as errors:
            self.errors.append(f"{path}: {get_first_exception(errors)}")

    def write_archive(self, path: Path) -> None:
        self.files["errors.txt"] = "".join(f"{message}\n" for message in self.errors)
        with tarfile.open(path, "x:gz", compresslevel=6) as archive:
            for name, content in sorted(self.files.items()):
                content = self.redactor.redact_strings(content)
                data = (content if isinstance(content, str) else json.dumps(content, indent=2)).encode()
                member = tarfile.TarInfo(f"roster-bundle/{name}")
                member.size, member.mtime = len(data), int(time.time())
                archive.addfile(member, io.BytesIO(data))


async def _collect_bundle(install: Install) -> Bundle:
    bundle, client, api = Bundle(), install.client, install.api
    pods = await client.list_pods()
    if not pods:
        raise ApiError(f"no pod matches {client.selector} in namespace {api.namespace}")
    bundle.files["bundle.json"] = {
        "version": version("roster"),
        "created_at": format_timestamp(datetime.now(UTC)),
        "namespace": api.namespace,
    }

    async def fetch_status() -> object:
        return unstructure(await client.fetch_status(pods))

    async def fetch_handoffs() -> object:
        return unstructure(await fetch_history(install))

    await bundle.add_file("status.json", fetch_status)
    if any(pod.is_managed for pod in pods) or install.table_name:
        await bundle.add_file("history.json", fetch_handoffs)
    await _collect_manifests(bundle, api, pods)
    async with aclosing(client):
        await map_concurrently(partial(_collect_pod, bundle, install), pods, MAX_CONCURRENCY)
    return bundle


async def _collect_manifests(bundle: Bundle, api: ApiClient, pods: list[Pod]) -> None:
    workloads = dict(pod.workload.split("/")[::-1] for pod in pods if pod.workload)
    names = {*workloads, *(pod.name for pod in pods)}

    async def list_related(resource: str, group: str) -> object:
        """Related objects have the name of a workload or a pod, alone or with a suffix."""
        items = (await api.send_request(f"list {resource}", api.build_path(resource, group=group)))["items"]
        prefixes = tuple(name + separator for name in names for separator in "-.")
        related = [item for item in items if f"{item['metadata']['name']}-".startswith(prefixes)]
        return bundle.redactor.redact_object(related)

    for name, resource in workloads.items():
        await bundle.add_file(
            f"manifests/{resource}/{name}.json",
            partial(_fetch_object, bundle, api, resource, name, "apps/v1"),
        )
    for resource, group in _RELATED_RESOURCES.items():
        await bundle.add_file(f"manifests/{resource}.json", partial(list_related, resource, group))
    await bundle.add_file("events.json", partial(list_related, "events", ""))


async def _collect_pod(bundle: Bundle, install: Install, pod: Pod) -> None:
    async def fetch_endpoint(path: str, parse: Callable[[bytes], object]) -> object:
        async with install.client.open_pod_client(build_slots([pod])[0]) as client:
            result = await client.fetch("http", path, parse, max_bytes=MAX_STATUS_BYTES)
        if isinstance(result, ProbeError):
            raise ApiError(f"the daemon {result.detail}")
        return result

    directory = f"pods/{pod.name}"
    if pod.is_addressable:
        await bundle.add_file(f"{directory}/status.json", partial(fetch_endpoint, "/status", load_json))
        await bundle.add_file(f"{directory}/metrics.txt", partial(fetch_endpoint, "/metrics", _decode_text))
    async with ApiClient(install.api.config, install.api.namespace) as api:
        await bundle.add_file(f"{directory}/pod.json", partial(_fetch_object, bundle, api, "pods", pod.name))
        manifest: Any = bundle.files.get(f"{directory}/pod.json", {})
        status = manifest.get("status", {})
        for container in (*status.get("initContainerStatuses", []), *status.get("containerStatuses", [])):
            if (name := container["name"]) in LOGGED_CONTAINER_NAMES:
                fetch_log = partial(_fetch_log, api, pod.name, name)
                await bundle.add_file(f"{directory}/{name}.log", fetch_log)
                if container.get("restartCount"):
                    await bundle.add_file(f"{directory}/{name}.previous.log", partial(fetch_log, "true"))


async def _fetch_object(bundle: Bundle, api: ApiClient, resource: str, name: str, group: str = "") -> object:
    manifest = await api.send_request(f"get {resource}/{name}", api.build_path(resource, name, group))
    return bundle.redactor.redact_object(manifest)


async def _fetch_log(api: ApiClient, pod_name: str, container: str, previous: str = "false") -> str:
    query = {"container": container, "previous": previous, "timestamps": "true"}
    query["tailLines"] = str(LOG_LINE_COUNT)
    await api.refresh_credentials()
    with api.translate_errors("get pods/log", LOG_TIMEOUT):
        async with api.open_stream(api.build_path("pods", pod_name) + "/log", query) as response:
            await api.raise_for_status("get pods/log", response)
            return _decode_text(await read_limited_body(response.aiter_raw(), MAX_RESPONSE_BYTES))


def _decode_text(body: bytes) -> str:
    return body.decode(errors="replace")
