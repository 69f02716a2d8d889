"""The fields of a pod spec that the rules use."""

import re
from collections.abc import Iterator, Mapping

from attrs import frozen

from roster.check.fields import Field
from roster.check.findings import SourceLocation

DEFAULT_GRACE_PERIOD = 30
MAX_CONTAINERS = 100

_TOKEN = re.compile(r"""[;&|]+|[^\s;&|"']+""")
_VARIABLE = re.compile(r"\$[({]?(\w+)[)}]?")


@frozen
class Probe:
    location: SourceLocation  # The location of the port or the command.
    kind: str  # readinessProbe, livenessProbe, startupProbe or preStop hook.
    port: int | str | None  # None for an exec probe.
    path: str | None  # None unless it is an httpGet.
    host: str
    tokens: tuple[str, ...]

    @property
    def is_readiness(self) -> bool:
        return self.kind == "readinessProbe"


@frozen
class PreStopHook:
    location: SourceLocation
    sleep_seconds: int
    tokens: tuple[str, ...]
    http_get: Probe | None


@frozen
class Container:
    location: SourceLocation
    name: str
    image: str
    image_location: SourceLocation
    tokens: tuple[str, ...]  # The command and its arguments, with shell scripts tokenized.
    env: Mapping[str, str | None]  # None for a `valueFrom` variable.
    has_env_from: bool
    ports: frozenset[int]
    port_by_name: Mapping[str, int]
    named_ports: frozenset[tuple[str, str]]  # Each name with its protocol.
    host_ports: tuple[int, ...]
    devices: tuple[str, ...]  # Extended resources, such as nvidia.com/gpu.
    probes: tuple[Probe, ...]
    pre_stop: PreStopHook | None
    is_native_sidecar: bool

    def resolve_probe_port(self, probe: Probe) -> int | None:
        """Return the port number. The kubelet resolves a name in the probe's own container only."""
        return self.port_by_name.get(probe.port) if isinstance(probe.port, str) else probe.port

    def expand_variable(self, token: str) -> str | None:
        """Return the variable's value if `token` is `$(NAME)`, `${NAME}` or `$NAME`, or else `token`."""
        return self.env.get(match[1]) if (match := _VARIABLE.fullmatch(token)) else token


@frozen
class PodSpec:
    containers: tuple[Container, ...]  # Native sidecars included.
    init_containers: tuple[Container, ...]  # Those that must exit before the pod starts.
    grace_period: int | None
    grace_period_location: SourceLocation

    @property
    def ports(self) -> frozenset[int]:
        return frozenset().union(*(container.ports for container in self.containers))

    def iter_probes(self) -> Iterator[tuple[Container, Probe]]:
        return ((container, probe) for container in self.containers for probe in container.probes)


def read_pod_spec(spec: Field, is_overlay: bool = False) -> PodSpec:
    """An operator merges an overlay into its own pod spec, so a probe in one may have no action."""
    init_fields, fields = spec.get_list("initContainers"), spec.get_list("containers")
    if len(init_fields) + len(fields) > MAX_CONTAINERS:
        raise spec.build_error(f"exceeds the limit of {MAX_CONTAINERS} containers")
    init_containers = [
        read_container(field, is_overlay, is_native_sidecar=field.get_string("restartPolicy") == "Always")
        for field in init_fields
    ]
    sidecars = [container for container in init_containers if container.is_native_sidecar]
    grace_period = spec["terminationGracePeriodSeconds"]
    return PodSpec(
        containers=(*sidecars, *(read_container(field, is_overlay) for field in fields)),
        init_containers=tuple(container for container in init_containers if not container.is_native_sidecar),
        grace_period=grace_period.read_count() if grace_period else None,
        grace_period_location=grace_period.location,
    )


def read_container(field: Field, is_overlay: bool, is_native_sidecar: bool = False) -> Container:
    ports = [
        (port.get_name("name"), port["containerPort"].read_count(), port) for port in field.get_list("ports")
    ]
    name, image, pre_stop = field["name"], field["image"], field["lifecycle"]["preStop"]
    return Container(
        location=name.location,
        name=name.read_name(),
        image=image.read_name(),
        image_location=image.location,
        tokens=_read_tokens(field.get_list("command") + field.get_list("args")),
        env=read_env(field["env"]),
        has_env_from=bool(field.get_list("envFrom")),
        ports=frozenset(number for _, number, _ in ports),
        port_by_name={name: number for name, number, _ in ports if name},
        named_ports=frozenset((name, port.get_string("protocol", "TCP")) for name, _, port in ports if name),
        host_ports=tuple(filter(None, (port["hostPort"].read_count(0) for _, _, port in ports))),
        devices=tuple(
            resource
            for resource, amount in field["resources"]["limits"].read_mapping().items()
            if "/" in resource and amount.read_string("0") != "0"
        ),
        probes=read_probes(field, is_overlay),
        pre_stop=_read_pre_stop(pre_stop) if pre_stop else None,
        is_native_sidecar=is_native_sidecar,
    )


def read_env(field: Field) -> dict[str, str | None]:
    return {
        variable.get_string("name"): (variable.get_string("value") or (None if variable["valueFrom"] else ""))
        for variable in field.read_list()
    }


def read_port(field: Field) -> int | str:
    """Read a port's number or name. A quoted number is a name."""
    return field.read_name() if field and not field.is_integer else field.read_count()


def read_probes(container: Field, is_overlay: bool) -> tuple[Probe, ...]:
    return tuple(
        _read_probe(kind, probe)
        for kind in ("readinessProbe", "livenessProbe", "startupProbe")
        if (probe := container[kind])
        and (not is_overlay or any(probe[action] for action in ("exec", "httpGet", "tcpSocket", "grpc")))
    )


def _read_probe(kind: str, field: Field) -> Probe:
    if action := (http_get := field["httpGet"]) or field["tcpSocket"] or field["grpc"]:
        port = action["port"]
        path = "/" + action.get_string("path").partition("?")[0].removeprefix("/") if http_get else None
        return Probe(port.location, kind, read_port(port), path, action.get_string("host"), ())
    if command := field["exec"]["command"]:
        return Probe(command.location, kind, None, None, "", _read_tokens(command.read_list()))
    raise field.build_error("requires one of exec, httpGet, tcpSocket and grpc")


def _read_pre_stop(field: Field) -> PreStopHook:
    return PreStopHook(
        location=field.location,
        sleep_seconds=field["sleep"]["seconds"].read_count(0),
        tokens=_read_tokens(field["exec"].get_list("command")),
        http_get=_read_probe("preStop hook", field) if field["httpGet"] else None,
    )


def _read_tokens(elements: list[Field]) -> tuple[str, ...]:
    script = " ".join(map(Field.read_string, elements))
    return tuple(_TOKEN.findall(script.replace("\\\n", " ")))
