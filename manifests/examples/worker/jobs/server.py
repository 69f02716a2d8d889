"""A gRPC job server. `/jobs.Jobs/Run` takes a duration in seconds. SIGTERM ends every running job."""

import os
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
from grpc_health.v1 import health, health_pb2_grpc
from prometheus_client import Gauge, start_http_server

JOBS_IN_FLIGHT = Gauge("jobs_in_flight", "Jobs that have started and not ended")
# A client that reuses its channel then reconnects through the Service. Its running calls continue.
MAX_CONNECTION_AGE_MS = 5000


@JOBS_IN_FLIGHT.track_inprogress()
def run_job(request: bytes, context: grpc.ServicerContext) -> bytes:
    time.sleep(float(request))
    return socket.gethostname().encode()


def main() -> None:
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    handler = grpc.method_handlers_generic_handler(
        "jobs.Jobs", {"Run": grpc.unary_unary_rpc_method_handler(run_job)}
    )
    options = [("grpc.max_connection_age_ms", MAX_CONNECTION_AGE_MS)]
    server = grpc.server(ThreadPoolExecutor(64), [handler], options=options)
    health_pb2_grpc.add_HealthServicer_to_server(health.HealthServicer(), server)
    server.add_insecure_port("[::]:50051")
    start_http_server(9090)
    server.start()
    server.wait_for_termination()


if __name__ == "__main__":
    main()
