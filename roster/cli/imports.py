"""Imports a command quickly. Imports are most of the time of a short command, and of the daemon's start."""

import gc
import sys
from importlib import import_module
from types import ModuleType

# Libraries import these inside `try`, for features that roster does not use.
_UNUSED_MODULES = ("httpx._main",)  # httpx's own command line
_UNUSED_MODULES_BY_MODULE = {"run": ("rich",)}  # structlog's console renderer


def import_command_module(name: str) -> ModuleType:
    """Import `roster.cli.NAME`, without the optional modules, and with no garbage collection meanwhile."""
    if module := sys.modules.get(f"roster.cli.{name}"):
        return module
    unused_names = [
        unused_name
        for unused_name in (*_UNUSED_MODULES, *_UNUSED_MODULES_BY_MODULE.get(name, ()))
        if unused_name not in sys.modules
    ]
    sys.modules.update(dict.fromkeys(unused_names))  # type: ignore[arg-type]  # None raises ImportError
    gc.disable()
    try:
        return import_module(f"roster.cli.{name}")
    finally:
        gc.freeze()  # later collections skip the imported modules too
        gc.enable()
        for unused_name in unused_names:
            del sys.modules[unused_name]
