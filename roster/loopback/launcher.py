"""Runs one HSDS node on loopback only: `python launcher.py sn|dn SETTINGS_AS_JSON [AGENT_ARCHIVE]`.

HSDS has no setting for the address that a node listens on, and a dn has no authentication. This file runs as
a script, so that it works in an environment that has HSDS and not roster.
"""

import asyncio
import json
import os
import sys
import threading
from importlib import import_module
from typing import Any

HOST = "127.0.0.1"


def exit_with_parent() -> None:
    os.read(0, 1)
    os._exit(1)


def run_stock_node(role: str) -> None:
    # HSDS calls asyncio.get_event_loop() before it runs a loop, which raises from Python 3.14 on.
    asyncio.set_event_loop(asyncio.new_event_loop())
    node: Any = import_module("hsds.servicenode" if role == "sn" else "hsds.datanode")
    run_app = node.run_app
    node.run_app = lambda app, **options: run_app(app, **options | {"host": HOST})
    node.main()


def main() -> None:
    role, settings, *agent_archive = sys.argv[1:]
    del sys.argv[1:]
    threading.Thread(target=exit_with_parent, daemon=True).start()
    config: Any = import_module("hsds.config")
    config.get("head_port")  # loads the defaults
    config.cfg.update(json.loads(settings))
    if agent_archive:
        sys.path += agent_archive
        import_module("roster_agent.main").run_node(role, HOST)
    else:
        run_stock_node(role)


if __name__ == "__main__":
    main()
