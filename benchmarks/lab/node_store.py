"""An S3 store that the lab's pods can reach. The lab has no route to any other network."""

import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

from benchmarks.lab.boot import NODE_IP
from benchmarks.lab.namespace import NamespaceFixture
from benchmarks.lab.network_namespace import isolate_network
from benchmarks.lab.node import require_lab_node
from benchmarks.lab.object_stores import BUCKET, SeaweedFs

S3_KEYS = {
    "aws_access_key_id": SeaweedFs.READ_WRITE.access_key,
    "aws_secret_access_key": SeaweedFs.READ_WRITE.secret_key,
}

_BUFFER_SIZE = 2**18


def configure_chart_for_s3(namespace: NamespaceFixture, endpoint: str) -> list[str]:
    """Create the Secret with the store's keys, and return the settings for `install_chart`."""
    literals = [f"--from-literal={name}={value}" for name, value in S3_KEYS.items()]
    namespace.run_kubectl("create", "secret", "generic", "s3-keys", *literals)
    return [
        *("storage.type=s3", f"storage.bucket={BUCKET}", "storage.s3.existingSecret=s3-keys"),
        *(f"storage.s3.endpoint={endpoint}", f"storage.s3.region={SeaweedFs.REGION}"),
    ]


@contextmanager
def open_node_store(directory: Path) -> Iterator[tuple[SeaweedFs, str]]:
    """Yield the store and its endpoint on the node's address."""
    require_lab_node()
    with socket.create_server((NODE_IP, 0)) as listener, open_relayed_store(directory, listener) as store:
        yield store, f"http://{NODE_IP}:{listener.getsockname()[1]}"


@contextmanager
def open_relayed_store(directory: Path, listener: socket.socket) -> Iterator[SeaweedFs]:
    """Run the store in a network namespace of its own, and relay the connections of `listener` to it."""
    with ExitStack() as stack:
        # The process and the thread stay in the namespace after this block.
        with isolate_network():
            store = stack.enter_context(SeaweedFs(directory))
            address = urlsplit(store.endpoint)
            arguments = (listener, (address.hostname, address.port))
            threading.Thread(target=_accept_connections, args=arguments, daemon=True).start()
        stack.callback(listener.shutdown, socket.SHUT_RDWR)  # ends the blocked accept()
        yield store


def _accept_connections(listener: socket.socket, address: tuple[str, int]) -> None:
    with suppress(OSError):
        while True:
            client, _ = listener.accept()
            threading.Thread(target=_relay_connection, args=(client, address), daemon=True).start()


def _relay_connection(client: socket.socket, address: tuple[str, int]) -> None:
    with suppress(OSError), client, socket.create_connection(address) as server:
        upload = threading.Thread(target=_copy_stream, args=(client, server), daemon=True)
        upload.start()
        _copy_stream(server, client)
        upload.join()


def _copy_stream(source: socket.socket, destination: socket.socket) -> None:
    with suppress(OSError):
        destination.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(_BUFFER_SIZE):
            destination.sendall(data)
    with suppress(OSError):
        destination.shutdown(socket.SHUT_WR)
