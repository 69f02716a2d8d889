"""The clients of one scenario on one cluster, and the record of what they observed."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import h5pyd
import httpx
import numpy as np

OBJECT_ID = re.compile(r"\b[gdt]-[0-9a-f]{8}-[0-9a-f]{8}-[0-9a-f]{4}-[0-9a-f]{6}-[0-9a-f]{6}")
VOLATILE_KEYS = frozenset(
    {
        *("created", "lastModified", "scan_start", "scan_complete"),
        # These depend on the digits of timestamps, or on ids.
        *("metadata_bytes", "total_size", "md5_sum"),
    }
)
PASSWORDS = {"admin": "admin-password", "guest": "guest-password"}


def remove_volatile_values(value):
    """Keep the keys, so that one that is missing still shows as a difference."""
    if isinstance(value, dict):
        return {key: key in VOLATILE_KEYS or remove_volatile_values(item) for key, item in value.items()}
    return [remove_volatile_values(item) for item in value] if isinstance(value, list) else value


def _encode_value(value):
    if isinstance(value, np.ndarray | np.generic):
        return [str(value.dtype), value.shape, value.tolist()]
    return bytes.hex(value)


class Session:
    def __init__(self, url, bucket_directory, output_directory, name):
        self.bucket_directory, self.output_directory = bucket_directory, output_directory
        self.domain = f"/{name}.h5"
        self.observations = []
        self._url, self._aliases = url, {}

    def record(self, label, value):
        """Ids are replaced by their order of appearance."""
        text = json.dumps([label, remove_volatile_values(value)], default=_encode_value).replace(
            self._url, ""
        )
        self.observations.append(
            OBJECT_ID.sub(lambda match: self._aliases.setdefault(match[0], f"<{len(self._aliases)}>"), text)
        )

    def send_request(self, method, path, body=None, *, status=200, domain=None, user="admin", **options):
        """Record the response and return its JSON. `status` guards against comparing two failures."""
        headers = {"X-Hdf-domain": domain or self.domain} | options.pop("headers", {})
        auth = (user, PASSWORDS.get(user, "wrong")) if user else None
        with httpx.Client(auth=auth, trust_env=False, verify=False, timeout=60) as client:
            response = client.request(method, self._url + path, json=body, headers=headers, **options)
        content_type = response.headers.get("Content-Type", "")
        document = response.json() if response.content and "json" in content_type else None
        content = document or response.content.decode("latin-1")
        self.record(f"{method} {path}", [response.status_code, response.reason_phrase, content_type, content])
        assert response.status_code == status, (method, path, response.status_code, response.text)
        return document

    def create_domain(self, domain=None):
        """Return the id of its root group."""
        return self.send_request("PUT", "/", {}, status=201, domain=domain)["root"]

    def flush_domain(self, domain=None):
        self.send_request("PUT", "/?flush=1", {}, status=204, domain=domain)

    def open_file(self, mode, domain=None, user="admin"):
        return h5pyd.File(domain or self.domain, mode, **self._get_connection_options(user))

    def open_folder(self, name, mode="r"):
        return h5pyd.Folder(name, mode=mode, **self._get_connection_options("admin"))

    def run_program(self, program, *arguments):
        """`program` is a name in this environment, or an absolute path."""
        options = ["--endpoint", self._url, "--user", "admin", "--password", PASSWORDS["admin"]]
        result = subprocess.run(
            [Path(sys.executable).parent / program, *options, *arguments],
            env={"HOME": str(self.output_directory), "PATH": os.defpath, "OPENBLAS_NUM_THREADS": "1"},
            cwd=self.output_directory,
            capture_output=True,
            text=True,
        )
        assert result.returncode == 0, result.stdout + result.stderr

    def _get_connection_options(self, user):
        # A retry would hide a failed request.
        return {"endpoint": self._url, "username": user, "password": PASSWORDS[user], "retries": 0}
