"""Starts an HSDS node with the agent loaded: `python agent.pyz sn|dn [HSDS's own flags]`."""

from __future__ import annotations

import asyncio
import os
import signal
import sys
import traceback
from typing import NoReturn

from .channel import DaemonChannel
from .datanode import DataNodeAgent
from .frontend import FrontendAgent
from .hooks import UnsupportedHsdsError, create_application, load_hsds
from .log import log_event
from .node import NodeAgent
from .overhead import reduce_overhead
from .protocol import AgentStatus

AGENT_CLASSES: dict[str, type[NodeAgent]] = {"sn": FrontendAgent, "dn": DataNodeAgent}


def main() -> NoReturn:
    if len(sys.argv) < 2 or sys.argv[1] not in AGENT_CLASSES:
        sys.exit(f"usage: python {sys.argv[0]} sn|dn")
    run_node(sys.argv.pop(1))


def run_node(role: str, host: str | None = None) -> NoReturn:
    """Run the node on `host`, or on every address, and exit the process when it has stopped."""
    # A container's first process ignores a signal that it has no handler for, and HSDS is slow to import.
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])  # blocked by the chart's start script
    loop = asyncio.new_event_loop()
    asyncio.set_event_loop(loop)  # HSDS builds its application on the current loop

    async def run_agent() -> None:
        await AGENT_CLASSES[role](hsds, app).run(host)

    exit_code = 0
    try:
        hsds = load_hsds(role)
        app = create_application(hsds, role)
        reduce_overhead(hsds)
        loop.run_until_complete(run_agent())
    except UnsupportedHsdsError as error:
        loop.run_until_complete(_report_error(role, str(error)))
    except Exception:
        traceback.print_exc()
        exit_code = 1
    sys.stdout.flush()
    os._exit(exit_code)  # a thread that hangs in storage would block a normal exit


async def _report_error(role: str, error: str) -> None:
    """Stay up without serving, so that the daemon can say why the pod does not join."""
    log_event("error", "agent not started", cause=error)
    signal.signal(signal.SIGTERM, lambda *_: os._exit(1))
    config = sys.modules.get("hsds.config")
    port = int(config.get("head_port") if config else os.environ["HEAD_PORT"])
    await DaemonChannel(
        port, lambda: AgentStatus(role, f"{role}-{os.getpid()}", error=error), lambda _: None
    ).run()
