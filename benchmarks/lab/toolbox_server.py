"""Runs in the toolbox pod. Each input line is a JSON call of one function; each output line is its result."""

import json
import os
import subprocess
import sys
import traceback
from base64 import b64encode
from contextlib import suppress
from http.client import HTTPException
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen


def fetch_url(url: str) -> tuple[int, str]:
    request = Request(url, headers={"Authorization": f"Basic {b64encode(b'admin:admin').decode()}"})
    try:
        with urlopen(request, timeout=5) as response:
            return response.status, response.read().decode()
    except HTTPError as response:
        return response.code, response.read().decode()
    except (OSError, HTTPException) as error:
        return 0, str(error)


def find_container_pids(pod_uid: str, container: str) -> list[int]:
    # With any runtime, the kubelet mounts a file from this directory into the container.
    directory = f"/pods/{pod_uid}/containers/{container}/"
    pids = []
    for process_directory in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if directory in (process_directory / "mountinfo").read_text():
                pids.append(int(process_directory.name))
    if not pids:
        raise ProcessLookupError(f"container {container} of pod {pod_uid} is not running")
    return pids


def signal_container(pod_uid: str, container: str, signal_number: int) -> None:
    for pid in find_container_pids(pod_uid, container):
        with suppress(ProcessLookupError):
            os.kill(pid, signal_number)


def update_drop_rules(pod_uid: str, iptables_action: str, ips: list[str]) -> None:
    nsenter = ["nsenter", f"--target={min(find_container_pids(pod_uid, 'sn'))}", "--net"]
    for chain, address_option in [("INPUT", "--source"), ("OUTPUT", "--destination")]:
        rule = [chain, address_option, ",".join(ips), "--jump", "DROP"]
        subprocess.run([*nsenter, "iptables", iptables_action, *rule], check=True)


if __name__ == "__main__":
    for line in sys.stdin:
        function_name, *arguments = json.loads(line)
        try:
            print(json.dumps({"result": globals()[function_name](*arguments)}))
        except Exception:
            print(json.dumps({"error": traceback.format_exc()}))
