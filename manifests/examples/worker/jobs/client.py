"""Runs one job on server.py: `python client.py HOST:PORT SECONDS`."""

import sys

import grpc

if __name__ == "__main__":
    address, seconds = sys.argv[1:]
    with grpc.insecure_channel(address) as channel:
        try:
            print("finished on", channel.unary_unary("/jobs.Jobs/Run")(seconds.encode()).decode())
        except grpc.RpcError as error:
            sys.exit(f"failed: {error.code().name}: {error.details()}")
