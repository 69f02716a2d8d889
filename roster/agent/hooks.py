"""Every part of HSDS that the agent calls or replaces. All are checked before any is used."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from importlib import import_module
from types import SimpleNamespace
from typing import Any

Hsds = SimpleNamespace
"""The hook points as attributes, under HSDS's own names."""

# A function is listed under a module that has it in every supported version.
_COMMON_NAMES = {
    "basenode": ["config"],
    "datanode_lib": ["getDataNodeUrl"],
    "util.httpUtil": ["get_http_client", "request_read"],
    "util.storUtil": ["_getStorageClient"],
}
_NAMES = {
    "sn": {**_COMMON_NAMES, "servicenode": ["create_app", "start_background_tasks", "on_shutdown"]},
    "dn": {
        **_COMMON_NAMES,
        "datanode": ["create_app", "start_background_tasks", "on_shutdown", "scanRoot", "removeKeys"],
        "chunk_dn": ["StreamResponse", "request_read", "get_metadata_obj"],
        "datanode_lib": [
            *("getDataNodeUrl", "write_s3_obj", "notify_root", "putStorBytes", "putStorJSONObj"),
            *("arrayToBytes", "getS3Key", "getDatasetId", "getRootObjId", "getBucketForDomain", "getNow"),
            *("isValidUuid", "isSchema2Id", "isStorObj"),
        ],
    },
}
_COMMON_STATE = ["id", "bucket_name", "dn_urls", "dn_ids", "node_state"]
_APPLICATION_STATE = {
    "sn": [*_COMMON_STATE, "max_task_count"],
    "dn": [
        *_COMMON_STATE,
        *("node_number", "meta_cache", "chunk_cache", "dirty_ids", "filter_map", "pending_s3_read"),
        *("deleted_ids", "deleted_attrs", "deleted_links", "gc_buckets", "root_scan_ids", "root_notify_ids"),
    ],
}


class UnsupportedHsdsError(Exception):
    """The installed HSDS lacks a hook point."""

    def __init__(self, missing_names: Iterable[str]) -> None:
        version = getattr(sys.modules.get("hsds.basenode"), "HSDS_VERSION", "of an unknown version")
        super().__init__(f"roster's agent does not support HSDS {version}: {', '.join(missing_names)}")


def load_hsds(role: str) -> Hsds:
    """Import the node's modules and return its hook points. Raise UnsupportedHsdsError if one is missing."""
    hsds, problems = Hsds(), []
    for module_name, names in _NAMES[role].items():
        try:
            module = import_module(f"hsds.{module_name}")
        except ImportError as error:
            problems.append(f"hsds.{module_name} cannot be imported ({error})")
            continue
        vars(hsds).update({name: getattr(module, name) for name in names if hasattr(module, name)})
        problems += [f"hsds.{module_name}.{name} is missing" for name in names if not hasattr(module, name)]
    # The module that defines it differs between versions.
    hsds.getObjPartition = getattr(hsds, "getDataNodeUrl", load_hsds).__globals__.get("getObjPartition")
    if hsds.getObjPartition is None:
        problems.append("getObjPartition is missing")
    if problems:
        raise UnsupportedHsdsError(problems)
    return hsds


def create_application(hsds: Hsds, role: str) -> Any:
    """Build HSDS's application without its background tasks, which the agent replaces."""
    app = hsds.create_app()
    if missing := [f"app[{key!r}] is missing" for key in _APPLICATION_STATE[role] if key not in app]:
        raise UnsupportedHsdsError(missing)
    app.on_startup.remove(hsds.start_background_tasks)
    app.on_shutdown.remove(hsds.on_shutdown)
    return app


def replace_hook(original: object, replacement: Callable[..., object], module_prefix: str = "hsds.") -> None:
    """Rebind `original` in each loaded HSDS module, since they import each other's functions by name."""
    for module_name, module in list(sys.modules.items()):
        if module_name.startswith(module_prefix):
            for name, value in list(vars(module).items()):
                if value is original:
                    setattr(module, name, replacement)


def get_call_recorder() -> Callable[[str, object, float], None]:
    """Return what feeds HSDS's own metrics of internal calls, which it has from 1.0.0 on.

    It takes the method, the status and the seconds. HSDS calls it through aiohttp's tracing, which is slow.
    """
    return getattr(sys.modules.get("hsds.metrics"), "observe_internal_request", lambda *_: None)
