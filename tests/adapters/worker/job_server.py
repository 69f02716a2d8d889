"""A job server as a child process: `python job_server.py grpc|http HOST`. It exits at SIGTERM.

It prints its ports. Each input line is a JSON object that updates `state`, and is answered with `state`.
"""

import json
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

state = {"job_count": 0, "scrape_count": 0, "is_holding_jobs": True, "health": "SERVING", "metrics": 200}
state_changed = threading.Condition()


def run_job():
    with state_changed:
        state["job_count"] += 1
        state_changed.wait_for(lambda: not state["is_holding_jobs"])
        state["job_count"] -= 1


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        status, body = 200, ""
        if self.path == "/job":
            run_job()
        elif self.path == "/background-job":
            threading.Thread(target=run_job, daemon=True).start()
        elif self.path == "/healthz":
            status = 200 if state["health"] == "SERVING" else 503
        elif self.path == "/metrics":
            with state_changed:
                state["scrape_count"] += 1
                state_changed.wait_for(lambda: state["metrics"] != "hang")
                status, body = state["metrics"], f"# TYPE jobs gauge\njobs {state['job_count']}\n"
        elif self.path != "/short-job":
            status = 404
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


def start_http_server(host):
    server = ThreadingHTTPServer((host, 0), Handler)
    server.handle_error = lambda *_: None  # a probe that timed out has closed its connection
    threading.Thread(target=server.serve_forever, args=[60], daemon=True).start()
    return server, server.server_port


def start_grpc_server(host):
    import grpc
    from grpc_health.v1 import health_pb2, health_pb2_grpc

    class HealthServicer(health_pb2_grpc.HealthServicer):
        def Check(self, request, context):
            if request.service not in ("", "jobs.Jobs"):
                context.abort(grpc.StatusCode.NOT_FOUND, "unknown service")
            return health_pb2.HealthCheckResponse(status=state["health"])

    methods = {
        "job": grpc.unary_unary_rpc_method_handler(lambda *_: run_job() or b""),
        "short-job": grpc.unary_unary_rpc_method_handler(lambda *_: b""),
    }
    server = grpc.server(ThreadPoolExecutor(8), [grpc.method_handlers_generic_handler("jobs.Jobs", methods)])
    if "--no-health-service" not in sys.argv:
        health_pb2_grpc.add_HealthServicer_to_server(HealthServicer(), server)
    port = server.add_insecure_port(f"{host}:0")
    server.start()
    return server, port


if __name__ == "__main__":
    protocol, host = sys.argv[1:3]
    server, port = (start_grpc_server if protocol == "grpc" else start_http_server)(host)
    print(json.dumps([port, start_http_server(host)[1]]), flush=True)
    for line in sys.stdin:
        with state_changed:
            state.update(json.loads(line))
            state_changed.notify_all()
            print(json.dumps(state), flush=True)
