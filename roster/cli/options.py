"""Options that several commands share. Each can also be set by its `ROSTER_*` variable."""

import math
import re
from collections.abc import Callable
from enum import StrEnum
from typing import Any

import click

from roster import defaults
from roster.text import escape_unprintable

PORT = click.IntRange(1, 65535)


class Service(StrEnum):
    HSDS = "hsds"
    DYNAMO = "dynamo"
    WORKER = "worker"


SERVICE = click.Choice([service.value for service in Service])


class StatusUnavailableError(click.ClickException):
    """The command could not obtain the information that it needs."""

    exit_code = 2

    def __init__(self, cause: object) -> None:
        super().__init__(escape_unprintable(cause))


class Duration(click.ParamType[float]):
    """A positive duration: a number of seconds, or in kubectl's syntax, such as `90s`, `5m` or `1m30s`."""

    name = "seconds"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        number = r"(\d+(?:\.\d*)?|\.\d+)"
        match = re.fullmatch(rf"(?:{number}h)?(?:{number}m)?(?:{number}s?)?", str(value).strip())
        parts = zip(match.groups("0"), (3600, 60, 1), strict=True) if match else ()
        seconds = sum(float(amount) * unit for amount, unit in parts)
        if not 0 < seconds < math.inf:
            self.fail(f"{value!r} is not a positive time, such as 30, 0.5 or 5m", param, ctx)
        return seconds


class RegexParamType(click.ParamType[str]):
    def __init__(self, name: str, pattern: str, example: str) -> None:
        self.name, self._pattern, self._example = name, pattern, example

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        text = str(value).strip()
        if len(text) > 1000 or not re.fullmatch(self._pattern, text, re.ASCII):
            self.fail(f"{value!r} is not a valid {self.name}, such as {self._example}", param, ctx)
        return text


_KEY, _VALUE = r"\w[\w./-]*", r"[\w.-]*+"
_SET = rf"\s+(?:in|notin)\s*\(\s*+{_VALUE}(?:\s*+,\s*+{_VALUE})*\s*\)"
_TERM = rf"\s*+(?:!\s*{_KEY}|{_KEY}(?:\s*(?:==?|!=|<|>)\s*+{_VALUE}|{_SET})?)\s*+"
SELECTOR = RegexParamType("selector", rf"{_TERM}(?:,{_TERM})*", "app=hsds")
NAME = RegexParamType("name", r"[a-z0-9](?:[a-z0-9.-]{0,251}[a-z0-9])?", "hsds")


def option[F: Callable[..., Any]](flag: str, *aliases: str, **attributes: Any) -> Callable[[F], F]:
    variable = "ROSTER_" + flag.removeprefix("--").replace("-", "_").upper()
    return click.option(flag, *aliases, envvar=variable, show_envvar=True, **attributes)


def compose_options[F: Callable[..., Any]](*options: Callable[[Any], Any]) -> Callable[[F], F]:
    def apply(command: F) -> F:
        for decorate in reversed(options):
            command = decorate(command)
        return command

    return apply


def cluster_options[F: Callable[..., Any]](command: F) -> F:
    """Adds `namespace`, `context` and `kubeconfig`, as kubectl has them."""
    add_options: Callable[[F], F] = compose_options(
        option("--namespace", "-n", type=NAME, help="Defaults to the context's, or the pod's own."),
        option("--context", help="The kubeconfig context to use."),
        option("--kubeconfig", metavar="PATH", help="Defaults to $KUBECONFIG, then ~/.kube/config."),
    )
    return add_options(command)


def detected_service_option[F: Callable[..., Any]](command: F) -> F:
    add_option: Callable[[F], F] = option(
        "--service", type=SERVICE, show_default="that in the pods' specs, or hsds", help="What the pods run."
    )
    return add_option(command)


def install_options[F: Callable[..., Any]](command: F) -> F:
    """Adds `selector` and the ports, which identify one install's nodes."""
    add_options: Callable[[F], F] = compose_options(
        option(
            "--selector", "-l", type=SELECTOR, default=defaults.SELECTOR, help="Labels of the install's pods."
        ),
        option("--http-port", type=PORT, default=defaults.HTTP_PORT, help="The daemons' port."),
        option("--sn-port", type=PORT, default=defaults.SN_PORT, help="HSDS's SN_PORT."),
        option("--dn-port", type=PORT, default=defaults.DN_PORT, help="HSDS's DN_PORT."),
    )
    return add_options(command)
