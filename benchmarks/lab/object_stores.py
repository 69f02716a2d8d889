"""Real object stores on loopback: SeaweedFS for S3, and Azurite for Azure Blob Storage.

They run only inside `isolate_network`. Every method blocks; from trio code, call `start` and `stop` through
`trio.to_thread.run_sync`.
"""

import json
import signal
from abc import ABC, abstractmethod
from base64 import b64encode
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import ClassVar, Self
from urllib.parse import quote, urlsplit
from xml.etree import ElementTree

import httpx
from attrs import frozen

from benchmarks.lab.network_namespace import require_isolated_network
from benchmarks.lab.server_process import ServerProcess
from roster.loopback.ports import reserve_port
from roster.loopback.waiting import wait_until_sync

BUCKET = "bucket"

_HOST = "127.0.0.1"
_START_TIMEOUT = 60
_PROBE_KEY = "startup-probe"


class ObjectStore(ABC):
    """As a context manager, starts the store with an empty `BUCKET`, and kills it at the end."""

    program: ClassVar[str]
    _stop_signal: ClassVar[signal.Signals]
    """The fastest signal after which the store still has its data."""

    def __init__(self, directory: Path) -> None:
        require_isolated_network()
        self._directory = directory.absolute()
        self._directory.mkdir(parents=True, exist_ok=True)
        self._resources = ExitStack()
        self._port = self._resources.enter_context(reserve_port())
        self._process: ServerProcess | None = None
        self.endpoint = f"http://{_HOST}:{self._port}"

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def pid(self) -> int:
        return self._get_process().pid

    def start(self) -> None:
        """Return once the store serves writes and reads. After `stop`, it has the same endpoint and data."""
        require_isolated_network()
        if self._process:
            raise RuntimeError(f"{self.program} is already running")
        self._process = self._spawn_process()
        wait_until_sync(
            self._probe_store,
            _START_TIMEOUT,
            poll_interval=0.05,
            describe_state=self._process.read_log_tail,
            retry_on=httpx.HTTPError,
        )

    def stop(self) -> None:
        """End the process, so that connections are refused."""
        self._get_process().stop(self._stop_signal)
        self._process = None

    def close(self) -> None:
        with self._resources:
            if self._process:
                self._process.stop(signal.SIGKILL)
                self._process = None

    @contextmanager
    def freeze(self) -> Iterator[None]:
        """Suspend the process during the block. The kernel still accepts connections and buffers requests."""
        process = self._get_process()
        process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            process.send_signal(signal.SIGCONT)

    def send_request(
        self,
        method: str,
        key: str = "",
        content: bytes = b"",
        *,
        headers: Mapping[str, str] | None = None,
        params: Mapping[str, str] | None = None,
        endpoint: str | None = None,
        timeout: float = 10,
    ) -> httpx.Response:
        """Send one request with full access, for `key` or for the bucket. `endpoint` selects a proxy."""
        url = self._get_bucket_url(self._resolve_endpoint(endpoint)) + (f"/{quote(key)}" if key else "")
        with httpx.Client(trust_env=False, verify=False, timeout=timeout) as client:
            request = client.build_request(method, url, content=content, headers=headers, params=params)
            self.sign_request(request)
            return client.send(request)

    @abstractmethod
    def get_hsds_settings(self, endpoint: str | None = None) -> dict[str, object]:
        """Return the HSDS settings for this store. `endpoint` selects a proxy."""

    @abstractmethod
    def list_keys(self, prefix: str = "") -> list[str]: ...

    @abstractmethod
    def sign_request(self, request: httpx.Request) -> None:
        """Add a signature to `request`, or replace the one that it has."""

    @abstractmethod
    def _spawn_process(self) -> ServerProcess: ...

    @abstractmethod
    def _get_bucket_url(self, endpoint: str) -> str: ...

    @abstractmethod
    def _create_bucket(self) -> httpx.Response: ...

    def _get_process(self) -> ServerProcess:
        if not self._process:
            raise RuntimeError(f"{self.program} is not running")
        return self._process

    def _resolve_endpoint(self, endpoint: str | None) -> str:
        require_isolated_network()
        if endpoint and urlsplit(endpoint).hostname != _HOST:
            raise ValueError(f"endpoint must be on {_HOST}, got {endpoint}")
        return endpoint or self.endpoint

    def _probe_store(self) -> bool:
        self._get_process().require_running()
        if (response := self._create_bucket()).status_code != httpx.codes.CONFLICT:
            response.raise_for_status()
        self.send_request("PUT", _PROBE_KEY, b"probe").raise_for_status()
        self.send_request("GET", _PROBE_KEY).raise_for_status()
        self.send_request("DELETE", _PROBE_KEY).raise_for_status()
        return True

    def _fetch_listing(self, **params: str) -> ElementTree.Element:
        response = self.send_request("GET", params={name: value for name, value in params.items() if value})
        return ElementTree.fromstring(response.raise_for_status().content)


# An empty `aws_iam_role` stops HSDS from calling the cloud's metadata service.
_COMMON_HSDS_SETTINGS: dict[str, object] = {"root_dir": "", "bucket_name": BUCKET, "aws_iam_role": ""}


@frozen
class S3Identity:
    access_key: str
    secret_key: str
    actions: tuple[str, ...]


class SeaweedFs(ObjectStore):
    program = "weed"
    _stop_signal = signal.SIGKILL

    REGION = "us-east-1"
    READ_WRITE = S3Identity("read-write", "read-write-secret", ("Admin", "Read", "List", "Write"))
    READ_ONLY = S3Identity("read-only", "read-only-secret", ("Read", "List"))

    def __init__(self, directory: Path) -> None:
        super().__init__(directory)
        # The master's address is part of its stored state, so a restart needs the same ports.
        self._ports = {"s3.port": self._port} | {
            option: self._resources.enter_context(reserve_port())
            for component in ("master", "volume", "filer", "s3")
            for option in (f"{component}.port", f"{component}.port.grpc")
            if option != "s3.port"
        }
        self._resources.callback(self._remove_grpc_sockets)
        self._create_initial_volume()

    def get_hsds_settings(
        self, endpoint: str | None = None, identity: S3Identity = READ_WRITE
    ) -> dict[str, object]:
        return _COMMON_HSDS_SETTINGS | {
            "aws_s3_gateway": self._resolve_endpoint(endpoint),
            "aws_region": self.REGION,
            "aws_access_key_id": identity.access_key,
            "aws_secret_access_key": identity.secret_key,
        }

    def list_keys(self, prefix: str = "") -> list[str]:
        keys: list[str] = []
        while True:
            page = self._fetch_listing(prefix=prefix, marker=keys[-1] if keys else "")
            keys += [element.text or "" for element in page.iterfind("{*}Contents/{*}Key")]
            if page.findtext("{*}IsTruncated") != "true":
                return keys

    def sign_request(self, request: httpx.Request) -> None:
        """A request that is already signed keeps its access key, and so its permissions."""
        # Each SDK is imported only by the store that needs it, because both are slow to import.
        from botocore.auth import S3SigV4Auth
        from botocore.awsrequest import AWSRequest
        from botocore.credentials import Credentials

        identity = self.READ_WRITE
        if authorization := request.headers.get("Authorization"):
            identity = self.READ_ONLY if f"={self.READ_ONLY.access_key}/" in authorization else identity
            if f"={identity.access_key}/" not in authorization:
                return
        headers = {
            name: value for name, value in request.headers.items() if name.startswith(("x-amz", "if-"))
        }
        headers["host"] = request.headers["host"]
        signed = AWSRequest(request.method, str(request.url), headers, request.content)
        S3SigV4Auth(Credentials(identity.access_key, identity.secret_key), "s3", self.REGION).add_auth(signed)
        request.headers.update(dict(signed.headers))

    def _spawn_process(self) -> ServerProcess:
        identities = [
            {
                "name": identity.access_key,
                "credentials": [{"accessKey": identity.access_key, "secretKey": identity.secret_key}],
                "actions": identity.actions,
            }
            for identity in (self.READ_WRITE, self.READ_ONLY)
        ]
        (self._directory / "identities.json").write_text(json.dumps({"identities": identities}))
        options = self._ports | {
            "dir": self._directory,
            "ip": _HOST,
            "ip.bind": _HOST,
            "master.telemetry": "false",
            "master.peers": "none",  # Skips the leader election.
            "volume.minFreeSpace": "64MiB",
            "filer": "true",
            "filer.localSocket": "filer.sock",
            "s3": "true",
            "s3.config": "identities.json",
            "s3.localSocket": "s3.sock",
            "s3.port.iceberg": 0,
        }
        arguments = [f"-{name}={value}" for name, value in options.items()]
        environment = {"WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"}
        return ServerProcess(
            [self.program, "-logtostderr", "server", *arguments], environment, self._directory
        )

    def _create_initial_volume(self) -> None:
        """Give the bucket an empty volume with id 0.

        For 15 s after its start, SeaweedFS 4.18 stalls every write if a volume with an id above 0 exists,
        including one that it has just created.
        """
        if not (data_path := self._directory / f"{BUCKET}_0.dat").exists():
            data_path.write_bytes(bytes([3]).ljust(8, b"\0"))  # A superblock of format 3 with no options.
            data_path.with_suffix(".idx").touch()

    def _remove_grpc_sockets(self) -> None:
        """No option moves these files out of /tmp."""
        for option, port in self._ports.items():
            if option.endswith(".grpc"):
                Path(f"/tmp/seaweedfs-{option.partition('.')[0]}-grpc-{port}.sock").unlink(missing_ok=True)

    def _get_bucket_url(self, endpoint: str) -> str:
        return f"{endpoint}/{BUCKET}"

    def _create_bucket(self) -> httpx.Response:
        return self.send_request("PUT")


class Azurite(ObjectStore):
    program = "azurite-blob"
    _stop_signal = signal.SIGTERM  # It saves its metadata only every 5 s, and at shutdown.

    ACCOUNT_NAME = "roster"
    ACCOUNT_KEY = b64encode(b"read-write-secret").decode()

    def get_hsds_settings(self, endpoint: str | None = None) -> dict[str, object]:
        connection_string = (
            f"DefaultEndpointsProtocol=http;AccountName={self.ACCOUNT_NAME};AccountKey={self.ACCOUNT_KEY};"
            f"BlobEndpoint={self._resolve_endpoint(endpoint)}/{self.ACCOUNT_NAME}"
        )
        return _COMMON_HSDS_SETTINGS | {"aws_s3_gateway": "", "azure_connection_string": connection_string}

    def list_keys(self, prefix: str = "") -> list[str]:
        keys: list[str] = []
        marker = ""
        while True:
            page = self._fetch_listing(restype="container", comp="list", prefix=prefix, marker=marker)
            keys += [element.text or "" for element in page.iterfind("Blobs/Blob/Name")]
            if not (marker := page.findtext("NextMarker", "")):
                return keys

    def sign_request(self, request: httpx.Request) -> None:
        """Authorize with a shared access signature, which does not cover the headers."""
        from azure.storage.blob import generate_account_sas

        expiry = datetime.now(UTC) + timedelta(days=1)
        token = generate_account_sas(self.ACCOUNT_NAME, self.ACCOUNT_KEY, "sco", "rwdlac", expiry)
        request.url = request.url.copy_merge_params(httpx.QueryParams(token))
        request.headers.pop("Authorization", None)
        if request.method == "PUT":
            request.headers.setdefault("x-ms-blob-type", "BlockBlob")

    def _spawn_process(self) -> ServerProcess:
        arguments = [
            *("--blobHost", _HOST, "--blobPort", str(self._port), "--location", str(self._directory)),
            *("--disableTelemetry", "--silent", "--skipApiVersionCheck"),
        ]
        environment = {"AZURITE_ACCOUNTS": f"{self.ACCOUNT_NAME}:{self.ACCOUNT_KEY}"}
        return ServerProcess([self.program, *arguments], environment, self._directory)

    def _get_bucket_url(self, endpoint: str) -> str:
        return f"{endpoint}/{self.ACCOUNT_NAME}/{BUCKET}"

    def _create_bucket(self) -> httpx.Response:
        return self.send_request("PUT", params={"restype": "container"})
