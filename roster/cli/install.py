"""What the commands that operate a lead install share: their options, its table, and error handling."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import trio

from roster import defaults
from roster.cli.options import (
    NAME,
    StatusUnavailableError,
    cluster_options,
    compose_options,
    install_options,
    option,
)
from roster.cli.status_client import StatusClient
from roster.core.pods import Pod
from roster.core.revision import Revision
from roster.kubernetes.api import ApiError
from roster.kubernetes.config_map import ConfigMapStore
from roster.kubernetes.credentials import ConfigError
from roster.sharding.table import Table
from roster.sharding.table_store import TableStore


def table_options[F: Callable[..., Any]](command: F) -> F:
    add_options: Callable[[F], F] = compose_options(
        install_options,
        cluster_options,
        option(
            "--table", type=NAME, show_default="that in the pods' specs", help="The ConfigMap of the table."
        ),
    )
    return add_options(command)


class Install:
    def __init__(self, flags: dict[str, Any]) -> None:
        self.client = StatusClient.from_flags({"service": None} | flags)
        self.api = self.client.api
        self.table_name: str | None = flags["table"]

    async def find_table_store(self, pods: Sequence[Pod] | None = None) -> ConfigMapStore:
        """Without `--table`, the name comes from `pods`, which are listed if they are not given."""
        if self.table_name:
            return ConfigMapStore(self.api, self.table_name)
        pods = await self.client.list_pods() if pods is None else pods
        description = f"{self.client.selector} in namespace {self.api.namespace}"
        if not pods:
            raise ApiError(f"no pod matches {description}: correct -n or -l, or give --table")
        names = sorted({pod.table_name or defaults.TABLE_NAME for pod in pods if pod.is_managed})
        if not names:
            raise ApiError(f"no spec of a pod that matches {description} has --mode lead, so give --table")
        if len(names) > 1:
            raise ApiError(f"the pods that match {description} use the tables {', '.join(names)}: narrow -l")
        return ConfigMapStore(self.api, names[0])

    async def read_table(self, store: ConfigMapStore) -> tuple[Table | None, Revision]:
        table, revision = await TableStore(store).read()
        if not revision.resource_version:
            raise ApiError(f"there is no ConfigMap {store.name} in namespace {self.api.namespace}")
        return table, revision


def run_on_install[T](flags: dict[str, Any], operation: Callable[[Install], Awaitable[T]]) -> T:
    """An error of the kubeconfig or the API ends the command with exit code 2."""
    try:
        return trio.run(operation, Install(flags))
    except (ApiError, ConfigError) as error:
        raise StatusUnavailableError(error) from None
