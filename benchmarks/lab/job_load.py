"""Runs in the toolbox pod: `job_load.py grpc|http ADDRESS MIN_SECONDS MAX_SECONDS`.

Each client runs one job after another, with no retry, until standard input ends. Half of the gRPC clients
keep their channel. The output is a line `running`, then a JSON list of the jobs' results.
"""

import json
import random
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPException
from urllib.request import urlopen

import grpc

CLIENT_COUNT = 12
RESPONSE_TIMEOUT = 15.0
"""In addition to the job's duration."""
FAILURE_DELAY = 5.0
"""A connection to a pod that has just gone would wait for its whole timeout."""


def open_channel(address: str) -> grpc.Channel:
    # Channels with the same address would otherwise share one connection, and so one pod.
    return grpc.insecure_channel(address, [("grpc.use_local_subchannel_pool", 1)])


def run_grpc_job(channel: grpc.Channel, seconds: float) -> bytes:
    return bytes(channel.unary_unary("/jobs.Jobs/Run")(str(seconds).encode(), seconds + RESPONSE_TIMEOUT))


def run_client(index: int, stop_requested: threading.Event) -> list[dict[str, str]]:
    protocol, address, min_seconds, max_seconds = sys.argv[1:]
    generator, results = random.Random(index), []
    with open_channel(address) as kept_channel:
        while not stop_requested.is_set():
            seconds = generator.uniform(float(min_seconds), float(max_seconds))
            try:
                if protocol == "http":
                    url = f"http://{address}/jobs/{seconds}"
                    with urlopen(url, timeout=seconds + RESPONSE_TIMEOUT) as response:
                        pod_name = response.read()
                elif index % 2:
                    pod_name = run_grpc_job(kept_channel, seconds)
                else:
                    with open_channel(address) as channel:
                        pod_name = run_grpc_job(channel, seconds)
                results.append({"pod": pod_name.decode()})
            except (OSError, HTTPException, grpc.RpcError) as error:
                results.append({"error": str(error)})
                stop_requested.wait(FAILURE_DELAY)
    return results


def main() -> None:
    stop_requested = threading.Event()
    with ThreadPoolExecutor(CLIENT_COUNT) as executor:
        futures = [executor.submit(run_client, index, stop_requested) for index in range(CLIENT_COUNT)]
        print("running", flush=True)
        sys.stdin.read()
        stop_requested.set()
    print(json.dumps([result for future in futures for result in future.result()]))


if __name__ == "__main__":
    main()
