"""The default of each flag. Durations are seconds. It imports nothing, for the sake of `roster probe`."""

LOOPBACK = "127.0.0.1"
SELECTOR = "app=hsds"

HTTP_PORT = 5200
SN_PORT = 5101
DN_PORT = 6101
HEAD_PORT = 5100
DYNAMO_WORKER_PORT = 9090
DYNAMO_FRONTEND_PORT = 8000

TABLE_NAME = "roster"
STATE_DIRECTORY = "/var/lib/roster"

LIVENESS_TIMEOUT = 300.0
DRAIN_TIMEOUT = 10.0
FLUSH_TIMEOUT = 20.0
HOLD_TIMEOUT = 30.0
LINGER = 5.0
WORKER_LINGER = 2.0
