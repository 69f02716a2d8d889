"""Runs in a pod: an HTTP job server with no metrics. SIGTERM ends every running job."""

import os
import signal
import socket
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class JobHandler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        """Serve `/jobs/SECONDS` after that many seconds, and any other path at once."""
        if self.path.startswith("/jobs/"):
            time.sleep(float(self.path.removeprefix("/jobs/")))
        body = socket.gethostname().encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *arguments: object) -> None:
        pass


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    ThreadingHTTPServer(("", 8080), JobHandler).serve_forever()
