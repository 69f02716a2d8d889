"""The agent's log: JSON lines in the daemon's format, on the node's standard error."""

import json
import sys
from datetime import datetime, timezone


def log_event(level: str, event: str, **fields: object) -> None:
    timestamp = datetime.now(timezone.utc).isoformat()
    line = {"event": event, **fields, "logger": "roster", "level": level, "timestamp": timestamp}
    print(json.dumps(line), file=sys.stderr, flush=True)
