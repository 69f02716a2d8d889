"""Removes costs from each of HSDS's requests, to offset the agent's own. No response changes."""

from __future__ import annotations

import ctypes
import gc
import io
import sys
from functools import lru_cache
from typing import Any

from aiohttp import web

from .hooks import Hsds, replace_hook

MAX_CACHED_ID_COUNT, MAX_CACHED_ID_LENGTH = 4096, 128
MIN_GC_THRESHOLD = 5000
"""Allocations between young collections. Concurrent requests keep more objects than CPython's default."""
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
MAX_HEAP_BLOCK_SIZE = 16 * 2**20


def reduce_overhead(hsds: Hsds) -> None:
    """Call it once HSDS has built its application, and before the agent replaces any hook."""
    max_request_size = int(hsds.config.get("max_request_size"))

    async def read_body(request: web.Request, count: int | None = None) -> bytes:
        """Read `count` bytes or all. HSDS copies each byte up to three times."""
        blocks, size = [], 0
        while block := await (
            request.content.readany() if count is None else request.content.readexactly(count)
        ):
            blocks.append(block)
            if (size := size + len(block)) >= max_request_size:
                raise web.HTTPRequestEntityTooLarge(max_request_size, size)
            if count is not None:
                break
        return b"".join(blocks)

    replace_hook(hsds.request_read, read_body)
    hsds.request_read = read_body
    _cache_id_validation(hsds.isValidUuid.__globals__)
    # It walks all tasks for a limit that the gate's queue replaces.
    if count_tasks := getattr(sys.modules.get("hsds.hsds_logger"), "_activeTaskCount", None):
        replace_hook(count_tasks, lambda: 0, "hsds.hsds_logger")
    # HSDS prints a line for each request. Unbuffered, its newline is a second system call.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True, write_through=False)
    _retain_freed_memory()
    gc.freeze()  # a full collection would otherwise walk every imported module
    gc.set_threshold(max(gc.get_threshold()[0], MIN_GC_THRESHOLD))


def _retain_freed_memory() -> None:
    """glibc would return the buffers of a chunk to the kernel, and the next request would fault them in."""
    if set_option := getattr(ctypes.CDLL(None), "mallopt", None):
        set_option(_M_MMAP_THRESHOLD, MAX_HEAP_BLOCK_SIZE)
        set_option(_M_TRIM_THRESHOLD, 2 * MAX_HEAP_BLOCK_SIZE)


def _cache_id_validation(module_variables: dict[str, Any]) -> None:
    """HSDS validates an id character by character, several times in each call."""
    if (validate := module_variables.get("validateUuid")) is None:
        return
    validate_once = lru_cache(MAX_CACHED_ID_COUNT)(validate)

    def validate_id(id: object, obj_class: str | None = None) -> Any:
        is_cacheable = isinstance(id, str) and len(id) <= MAX_CACHED_ID_LENGTH
        return (validate_once if is_cacheable else validate)(id, obj_class)

    module_variables["validateUuid"] = validate_id
