"""A client of job_server.py with one connection: `python job_client.py grpc|http HOST:PORT`.

It is a child process, because a daemon does not count the connections of its own process. Each input line is
a job's name in JSON, and is answered with whether the job succeeded.
"""

import json
import sys
from http.client import HTTPConnection


def connect_grpc(address):
    import grpc

    channel = grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)])
    return lambda name: channel.unary_unary(f"/jobs.Jobs/{name}")(b""), grpc.RpcError


def connect_http(address):
    connection = HTTPConnection(address)

    def run_job(name):
        connection.request("GET", f"/{name}")
        connection.getresponse().read()

    return run_job, OSError


if __name__ == "__main__":
    run_job, error_type = (connect_grpc if sys.argv[1] == "grpc" else connect_http)(sys.argv[2])
    for line in sys.stdin:
        try:
            run_job(json.loads(line))
        except error_type:
            print("false", flush=True)
        else:
            print("true", flush=True)
