"""Run code in a new network namespace that has only loopback.

HSDS and the cloud SDKs fall back to public endpoints and metadata services when a setting is wrong. In such a
namespace those addresses have no route.
"""

import fcntl
import os
import socket
import struct
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

from trio._core import _thread_cache

_NAMESPACE_PATH = Path("/proc/thread-self/ns/net")
# From netdevice(7).
_SIOCGIFFLAGS, _SIOCSIFFLAGS, _IFF_UP = 0x8913, 0x8914, 0x1
_INTERFACE_REQUEST = struct.Struct("16sH22x")

_isolated_namespace_ids: set[int] = set()


class NamespaceUnavailableError(RuntimeError):
    """This process cannot create a network namespace, or could not return from it."""


class NotIsolatedError(RuntimeError):
    """The calling thread is outside `isolate_network`."""


@contextmanager
def isolate_network() -> Iterator[None]:
    """Move the calling thread into a new network namespace for the duration of the block.

    Sockets, threads and processes that it creates in the block are in that namespace. Those that already
    exist are not, so do not hand work to an older thread pool. Enter the block outside `trio.run`: the move
    applies to every task on the thread.
    """
    check_namespace_support()
    with ExitStack() as stack:
        stack.enter_context(_enter_new_namespace())
        _set_interface_flags("lo", _get_interface_flags("lo") | _IFF_UP)
        namespace_id = get_namespace_id()
        _isolated_namespace_ids.add(namespace_id)
        stack.callback(_isolated_namespace_ids.remove, namespace_id)
        stack.enter_context(patch.object(_thread_cache, "THREAD_CACHE", _NamespaceThreadCache(namespace_id)))
        yield


def check_namespace_support() -> None:
    """Raise `NamespaceUnavailableError` unless `isolate_network` can work."""

    def enter_and_return() -> None:
        with _enter_new_namespace():
            pass

    # On a disposable thread, because a process may be allowed to leave its namespace but not to return.
    with ThreadPoolExecutor(1) as executor:
        try:
            executor.submit(enter_and_return).result()
        except OSError as error:
            raise NamespaceUnavailableError(
                f"a network namespace requires Linux and CAP_SYS_ADMIN: {error}"
            ) from error


def require_isolated_network() -> None:
    """Raise `NotIsolatedError` unless the calling thread is in `isolate_network` and only loopback is up."""
    if not _isolated_namespace_ids or get_namespace_id() not in _isolated_namespace_ids:
        raise NotIsolatedError("the calling thread is not in a namespace created by isolate_network()")
    interface_names = [name for _, name in socket.if_nameindex() if _get_interface_flags(name) & _IFF_UP]
    if interface_names != ["lo"]:
        raise NotIsolatedError(f"only the interface lo may be up, found {interface_names}")


def get_namespace_id() -> int:
    """Return the inode number of the calling thread's network namespace."""
    return _NAMESPACE_PATH.stat().st_ino


class _NamespaceThreadCache:
    """Gives the namespace its own trio worker threads.

    Trio spawns each process from a worker thread, and reuses idle workers across runs. A worker stays in the
    namespace in which it was created. Trio has no public interface to its cache.
    """

    def __init__(self, namespace_id: int) -> None:
        self._namespace_id = namespace_id
        self._inner_cache, self._outer_cache = _thread_cache.ThreadCache(), _thread_cache.THREAD_CACHE

    def start_thread_soon(self, *arguments: Any, **options: Any) -> None:
        cache = self._inner_cache if get_namespace_id() == self._namespace_id else self._outer_cache
        cache.start_thread_soon(*arguments, **options)


@contextmanager
def _enter_new_namespace() -> Iterator[None]:
    with _NAMESPACE_PATH.open("rb") as original_namespace:
        os.unshare(os.CLONE_NEWNET)
        try:
            yield
        finally:
            os.setns(original_namespace, os.CLONE_NEWNET)


def _get_interface_flags(name: str) -> int:
    with socket.socket() as control_socket:
        response = fcntl.ioctl(control_socket, _SIOCGIFFLAGS, _INTERFACE_REQUEST.pack(name.encode(), 0))
    return int(_INTERFACE_REQUEST.unpack(response)[1])


def _set_interface_flags(name: str, flags: int) -> None:
    with socket.socket() as control_socket:
        fcntl.ioctl(control_socket, _SIOCSIFFLAGS, _INTERFACE_REQUEST.pack(name.encode(), flags))
