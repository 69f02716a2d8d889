"""Detects roster, HSDS, Dynamo and shutdown delays from a container's image, command and environment."""

import re
from collections.abc import Sequence
from itertools import pairwise

from attrs import frozen

from roster import defaults
from roster.check.pods import Container, PodSpec, Probe

# The daemon's defaults, by flag.
ROSTER_PORTS = {"http-port": defaults.HTTP_PORT, "sn-port": defaults.SN_PORT, "gate-port": defaults.SN_PORT}
ROSTER_TIMEOUTS = {
    "drain-limit": defaults.DRAIN_TIMEOUT,
    "flush-limit": defaults.FLUSH_TIMEOUT,
    "linger": defaults.LINGER,
}
SHUTDOWN_MARGIN = 15
"""The seconds that the nodes' shutdown requires in addition to ROSTER_TIMEOUTS."""

WORKER_SERVICES = ("dynamo", "worker")
DYNAMO_WORKER_TYPES = ("worker", "prefill", "decode")

HSDS_PORTS = frozenset({defaults.SN_PORT, defaults.DN_PORT})
HSDS_UNGATED_PATHS = frozenset({"/info", "/about", "/metrics"})

_CLIENT_COMMANDS = frozenset({"status", "wait"})
"""They read ROSTER_SERVICE too, and are not the daemon."""
_HSDS_IMAGE = re.compile(r"hsds([-_].*)?")
_HSDS_IMAGE_VERSION = re.compile(r"hsds:v?([0-9]{1,9})\.([0-9]{1,9})\.([0-9]{1,9})(?![0-9])")
_DYNAMO_WORKER_MODULES = frozenset({"dynamo.vllm", "dynamo.sglang", "dynamo.trtllm", "dynamo.mocker"})
_SHUTDOWN_DELAY_SETTING = re.compile(r"shutdown[-_.]?delay|lame[-_]?duck|requestAcceptGraceTimeout", re.I)
_HSDS_PROGRAM = re.compile(r"hsds[-.](servicenode|datanode|node)")
_AGENT_ARCHIVE_NAME = "agent.pyz"
_LOCAL_URL = re.compile(r"(?:https?://)?(?:localhost|127\.0\.0\.1|\[::1\]|\$[^:/]+):([^/]+)(/[^?]*)(?:\?.*)?")
_DURATION_PART = re.compile(r"(\d++\.?\d*+|\.\d++|infinity|inf)([smhd]|$)")
_DURATION = re.compile(f"(?:{_DURATION_PART.pattern})+")
_SECONDS_PER_UNIT = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}
_SHELL_CONTROL_TOKENS = frozenset({"if", "case", "while", "until", "for", "||", "&", "timeout"})


@frozen
class DurationEstimate:
    seconds: float
    is_certain: bool


@frozen
class RosterContainer:
    """roster's container. Settings have the precedence of `roster run`: flag, variable, default."""

    container: Container

    def get_setting(self, flag: str, default: str) -> str | None:
        """Return the value of `--flag`, or None if the manifest does not contain it."""
        value = self.container.env.get("ROSTER_" + flag.upper().replace("-", "_"), default)
        for token, next_token in pairwise([*self.container.tokens, ""]):
            name, _, inline_value = token.partition("=")
            if name == f"--{flag}":
                value = inline_value or next_token
        return None if value is None else self.container.expand_variable(value or default)

    def get_port(self, flag: str) -> int | None:
        return _parse_port(self.get_setting(flag, str(ROSTER_PORTS[flag])))

    @property
    def sn_port(self) -> int | None:
        """In lead mode, --gate-port is an alias of --sn-port."""
        return self.get_port("gate-port" if self.get_setting("gate-port", "") != "" else "sn-port")

    @property
    def service(self) -> str | None:
        return self.get_setting("service", "hsds")

    @property
    def is_worker_sidecar(self) -> bool:
        return self.service in WORKER_SERVICES

    @property
    def is_lead_mode(self) -> bool:
        return self.get_setting("mode", "observe") == "lead" and not self.is_worker_sidecar

    @property
    def required_grace_period(self) -> DurationEstimate:
        """A lower bound: a timeout whose value is not in the manifest counts as 0."""
        timeouts = [
            _parse_duration(self.get_setting(flag, str(value))) for flag, value in ROSTER_TIMEOUTS.items()
        ]
        return DurationEstimate(sum(timeouts) + SHUTDOWN_MARGIN, is_certain=not self.container.has_env_from)


def find_roster_container(pod_spec: PodSpec) -> RosterContainer | None:
    return _select_roster_container(pod_spec.containers)


def find_worker_sidecar(containers: Sequence[Container]) -> RosterContainer | None:
    """Return roster's container if it runs beside a Dynamo worker or any other worker."""
    roster = _select_roster_container(containers)
    return roster if roster and roster.is_worker_sidecar else None


def _select_roster_container(containers: Sequence[Container]) -> RosterContainer | None:
    for container in containers:
        if "run" not in container.tokens:
            continue
        roster = RosterContainer(container)
        names = (_get_image_name(container), *map(_get_base_name, container.tokens))
        # Many programs have a `run --mode` or `run --service`; only roster has these values and flags.
        has_worker_flags = roster.is_worker_sidecar and any(
            roster.get_setting(flag, "") != "" for flag in ("health-url", "frontend-selector")
        )
        if "roster" in names or roster.get_setting("mode", "") in ("observe", "lead") or has_worker_flags:
            return roster
    for container in containers:
        if "ROSTER_MODE" in container.env or (
            container.env.get("ROSTER_SERVICE") in WORKER_SERVICES
            and _CLIENT_COMMANDS.isdisjoint(container.tokens)
        ):
            return RosterContainer(container)
    return None


def uses_roster_readiness(pod_spec: PodSpec) -> bool:
    roster = find_roster_container(pod_spec)
    for container, probe in pod_spec.iter_probes():
        executes_roster_probe = ("roster", "probe") in pairwise(map(_get_base_name, probe.tokens))
        request = get_probe_request(container, probe)
        requests_readyz = roster and request == (roster.get_port("http-port"), "/readyz")
        if probe.is_readiness and (executes_roster_probe or requests_readyz):
            return True
    return False


def get_hsds_probe_path(pod_spec: PodSpec, container: Container, probe: Probe) -> str | None:
    """Return the URL path if `probe` sends a request to an HSDS node and checks only the status code."""
    port, path = get_probe_request(container, probe)
    if path is None:
        return None
    if roster := find_roster_container(pod_spec):
        if roster.is_worker_sidecar or port == roster.get_port("http-port"):
            return None
        if port == roster.sn_port and roster.is_lead_mode:
            return path
    # A pod's containers share a network namespace, so any of them may serve the probe.
    server = next((candidate for candidate in pod_spec.containers if port in candidate.ports), container)
    return path if _is_hsds(server) else None


def runs_hsds(pod_spec: PodSpec) -> bool:
    return any(map(_is_hsds, pod_spec.containers)) and not find_worker_sidecar(pod_spec.containers)


def parse_hsds_version(image: str) -> tuple[int, ...] | None:
    """Return the version in the tag of an image named `hsds`."""
    match = _HSDS_IMAGE_VERSION.match(_get_base_name(image))
    return tuple(map(int, match.groups())) if match else None


def get_dynamo_worker_type(containers: Sequence[Container]) -> str:
    """Return "prefill" or "worker", or "" if no container is a Dynamo worker."""
    for container in containers:
        component_type = container.env.get("DYN_COMPONENT") or ""
        if component_type in DYNAMO_WORKER_TYPES or not _DYNAMO_WORKER_MODULES.isdisjoint(container.tokens):
            return "prefill" if "prefill" in (component_type, *container.tokens) else "worker"
    return ""


def delays_shutdown(container: Container) -> bool:
    """Return whether it has a preStop hook, or a flag or variable that keeps it serving after SIGTERM."""
    return bool(container.pre_stop) or any(
        map(_SHUTDOWN_DELAY_SETTING.search, (*container.tokens, *container.env))
    )


def compute_pre_stop_sleep(container: Container) -> DurationEstimate:
    if not (hook := container.pre_stop):
        return DurationEstimate(0, is_certain=True)
    arguments = (
        argument for program, argument in pairwise(hook.tokens) if _get_base_name(program) == "sleep"
    )
    total_seconds = hook.sleep_seconds + sum(
        _parse_duration(container.expand_variable(argument)) for argument in arguments
    )
    return DurationEstimate(total_seconds, is_certain=_SHELL_CONTROL_TOKENS.isdisjoint(hook.tokens))


def get_probe_request(container: Container, probe: Probe) -> tuple[int | None, str | None]:
    """Return the port and path of an httpGet, or of a `curl` or `wget` whose output is not inspected."""
    if not probe.tokens:
        return container.resolve_probe_port(probe), probe.path
    programs = set(map(_get_base_name, probe.tokens))
    if programs & {"curl", "wget"} and not programs & {"|", "grep", "jq", "READY"}:
        for match in filter(None, map(_LOCAL_URL.fullmatch, probe.tokens)):
            return _parse_port(container.expand_variable(match[1])), match[2]
    return None, None


def _is_hsds(container: Container) -> bool:
    return bool(
        _HSDS_IMAGE.fullmatch(_get_image_name(container))
        or any(_HSDS_PROGRAM.fullmatch(_get_base_name(token)) for token in container.tokens)
        or any(
            _get_base_name(path) == _AGENT_ARCHIVE_NAME and role in ("sn", "dn")
            for path, role in pairwise(container.tokens)
        )
        or container.env.get("NODE_TYPE") in ("sn", "dn")
        or (container.name in ("sn", "dn") and container.ports & HSDS_PORTS)
    )


def _get_base_name(path: str) -> str:
    return path.rpartition("/")[2]


def _get_image_name(container: Container) -> str:
    return _get_base_name(container.image.partition("@")[0]).partition(":")[0]


def _parse_port(text: str | None) -> int | None:
    return int(text) if text and text.isdecimal() and len(text) <= 5 else None


def _parse_duration(text: str | None) -> float:
    """Return the seconds in a `sleep` or roster duration such as 0.5, 2m or 1m30s, or 0 if it is invalid."""
    parts = _DURATION_PART.findall(text) if text and _DURATION.fullmatch(text) else []
    return sum(float(number) * _SECONDS_PER_UNIT[unit] for number, unit in parts)
