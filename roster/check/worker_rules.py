"""The rules for a pod in which roster runs beside a Dynamo worker or any other worker."""

import re
from collections.abc import Iterator
from itertools import pairwise

from roster.check.dynamo import DISCOVERY_MODE_ANNOTATION
from roster.check.inventory import Inventory
from roster.check.objects import Workload
from roster.check.pods import Container, PodSpec, Probe
from roster.check.programs import (
    RosterContainer,
    find_worker_sidecar,
    get_probe_request,
    uses_roster_readiness,
)
from roster.check.violations import Violation, get_severity

_DRAINED_PATH, _WORKER_READINESS_PATH = "/drained", "/readyz/worker"
_SIDECAR_ONLY_PATHS = (_DRAINED_PATH, _WORKER_READINESS_PATH, "/livez/worker")
_URL_PORT = re.compile(r"\w+://(?:localhost|127\.0\.0\.1)?:([0-9]{1,5})(?:/.*)?")


def is_sidecar_request(pod_spec: PodSpec, container: Container, probe: Probe) -> bool:
    """Return whether `probe` is meant for the sidecar. A worker may have a /readyz or /livez of its own."""
    sidecar = find_worker_sidecar(pod_spec.containers)
    if sidecar is None or probe.host:
        return False
    _, path = get_probe_request(container, probe)
    return path in _SIDECAR_ONLY_PATHS or (container is sidecar.container and path in ("/readyz", "/livez"))


def find_wrong_ports(workload: Workload) -> Iterator[Violation]:
    pod_spec = workload.pod_spec
    if not (sidecar := find_worker_sidecar(pod_spec.containers)):
        return
    http_port = sidecar.get_port("http-port")
    for container in pod_spec.containers:
        for probe in filter(None, (*container.probes, _get_hook_request(container))):
            if not is_sidecar_request(pod_spec, container, probe):
                continue
            port, path = get_probe_request(container, probe)
            subject = f"The {probe.kind} of container {container.name} requests {path}"
            fix = f"Use the port number {http_port or 'of --http-port'}, without quotes."
            if port is None and isinstance(probe.port, str):
                problem = f"{subject} on the port named {probe.port!r}, which that container does not have."
                yield Violation(workload, probe.location, problem, fix, "error")
            elif port and http_port and port != http_port:
                problem = f"{subject} on port {port}, but roster serves it on port {http_port}."
                yield Violation(
                    workload, probe.location, problem, fix, get_severity(not sidecar.container.has_env_from)
                )
    worker_ports = pod_spec.ports - sidecar.container.ports
    if (health_port := _get_health_port(sidecar)) and worker_ports and health_port not in worker_ports:
        problem = f"roster's --health-url uses port {health_port}, which the pod does not declare."
        fix = (
            f"Use a declared port ({', '.join(map(str, sorted(worker_ports)))}), "
            f"or declare {health_port} if the worker listens there."
        )
        yield Violation(workload, sidecar.container.location, problem, fix, "note")


def find_unused_readiness(workload: Workload) -> Iterator[Violation]:
    sidecar = find_worker_sidecar(workload.pod_spec.containers)
    if not sidecar or uses_roster_readiness(workload.pod_spec):
        return
    # A probe on the wrong port belongs to probe-port.
    if not any(probe.is_readiness and probe.path == "/readyz" for probe in sidecar.container.probes):
        problem = "No readiness probe requests roster's /readyz, so the pod can turn Ready before it serves."
        fix = f"Add a readinessProbe on /readyz to container {sidecar.container.name}."
        yield Violation(workload, sidecar.container.location, problem, fix)


def check_drain_hook(inventory: Inventory) -> Iterator[Violation]:
    for workload, sidecar, workers in _iter_worker_pods(inventory):
        if any(map(_has_drain_hook, workers)):
            continue
        worker, http_port = workers[0], sidecar.get_port("http-port")
        fix = (
            f"Set lifecycle.preStop of container {worker.name} "
            f"to {{httpGet: {{path: {_DRAINED_PATH}, port: {http_port or 'HTTP_PORT'}}}}}."
        )
        if worker.pre_stop:
            problem = (
                f"The preStop hook of container {worker.name} does not request {_DRAINED_PATH}, "
                "so SIGTERM does not wait for the work in flight."
            )
            # A script may send the request itself.
            is_certain = not worker.pre_stop.tokens
            yield Violation(workload, worker.pre_stop.location, problem, fix, get_severity(is_certain))
        else:
            problem = f"Container {worker.name} has no preStop hook, so it gets SIGTERM with work in flight."
            if misplaced := next(filter(_has_drain_hook, workload.pod_spec.containers), None):
                problem += f" The hook of container {misplaced.name} delays only that container."
            yield Violation(workload, worker.location, problem, fix, "error")


def check_sidecar_not_native(inventory: Inventory) -> Iterator[Violation]:
    for workload in inventory.workloads:
        if sidecar := find_worker_sidecar(workload.pod_spec.init_containers):
            problem = f"Init container {sidecar.container.name} never exits, so the worker never starts."
            fix = "Set its restartPolicy to Always."
            yield Violation(workload, sidecar.container.location, problem, fix, "error")
        sidecar = find_worker_sidecar(workload.pod_spec.containers)
        if sidecar and not sidecar.container.is_native_sidecar:
            problem = (
                f"Container {sidecar.container.name} gets SIGTERM as soon as the pod is deleted, "
                "so a preStop hook that comes late can find it gone."
            )
            fix = "Move it to initContainers, with restartPolicy: Always."
            yield Violation(workload, sidecar.container.location, problem, fix)


def check_dynamo_discovery(inventory: Inventory) -> Iterator[Violation]:
    for workload, sidecar, (worker, *_) in _iter_worker_pods(inventory):
        backend = _get_discovery_backend(worker)
        # The other backends ignore readiness.
        if sidecar.service != "dynamo" or backend not in ("kubernetes", "", None):
            continue
        is_kubernetes = backend == "kubernetes"
        if worker.env.get("DYN_KUBE_DISCOVERY_MODE", "") not in ("container", None):
            problem = (
                "With Kubernetes discovery in pod mode, frontends discover only Ready pods, "
                "and roster keeps the pod unready until they route to it."
            )
            fix = "Set DYN_KUBE_DISCOVERY_MODE=container and CONTAINER_NAME on workers and frontends."
            if workload.metadata.reference.component and "DYN_KUBE_DISCOVERY_MODE" not in worker.env:
                fix = f"Set the annotation {DISCOVERY_MODE_ANNOTATION} in the graph's metadata to container."
            yield Violation(
                workload,
                worker.location,
                problem,
                fix,
                get_severity(is_kubernetes and not worker.has_env_from),
            )
        probe = next((probe for probe in worker.probes if probe.is_readiness), None)
        port, path = get_probe_request(worker, probe) if probe else (None, None)
        fix = f"Point the readinessProbe of container {worker.name} at roster's {_WORKER_READINESS_PATH}."
        if probe and (port, path) == (sidecar.get_port("http-port"), "/readyz"):
            problem = (
                f"The readinessProbe of container {worker.name} waits for admission, "
                "but frontends discover the worker only once that probe passes."
            )
            yield Violation(workload, probe.location, problem, fix, get_severity(is_kubernetes))
        elif path != _WORKER_READINESS_PATH:
            problem = (
                f"Container {worker.name} stays ready during a drain, "
                "so frontends send it new requests until SIGTERM."
            )
            yield Violation(workload, (probe or worker).location, problem, fix)


def _iter_worker_pods(inventory: Inventory) -> Iterator[tuple[Workload, RosterContainer, list[Container]]]:
    """Yield each workload that has a sidecar, with the containers that may be its worker."""
    for workload in inventory.workloads:
        if sidecar := find_worker_sidecar(workload.pod_spec.containers):
            others = [
                container
                for container in workload.pod_spec.containers
                if container is not sidecar.container and not container.is_native_sidecar
            ]
            if workers := [container for container in others if _is_worker(container, sidecar)] or others:
                yield workload, sidecar, workers


def _is_worker(container: Container, sidecar: RosterContainer) -> bool:
    if sidecar.service == "dynamo":
        return any(name.startswith(("DYN_", "dynamo.")) for name in (*container.env, *container.tokens))
    return _get_health_port(sidecar) in container.ports


def _get_health_port(sidecar: RosterContainer) -> int | None:
    match = _URL_PORT.fullmatch(sidecar.get_setting("health-url", "") or "")
    return int(match[1]) if match else None


def _get_hook_request(container: Container) -> Probe | None:
    """Return the preStop hook as a probe, whether it is an httpGet or a command."""
    if not (hook := container.pre_stop):
        return None
    return hook.http_get or Probe(hook.location, "preStop hook", None, None, "", hook.tokens)


def _has_drain_hook(container: Container) -> bool:
    request = _get_hook_request(container)
    return request is not None and (
        request.path == _DRAINED_PATH or any(token.endswith(_DRAINED_PATH) for token in request.tokens)
    )


def _get_discovery_backend(worker: Container) -> str | None:
    """Return "" if it is not set, and None if its value is not in the manifest."""
    for token, next_token in pairwise([*worker.tokens, ""]):
        name, _, inline_value = token.partition("=")
        if name == "--discovery-backend":
            return worker.expand_variable(inline_value or next_token)
    return worker.env.get("DYN_DISCOVERY_BACKEND", "")
