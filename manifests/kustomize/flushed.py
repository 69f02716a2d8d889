"""Run in a dn's container: exit with 0 once it has no dirty object, or with 1 after 60 s."""

import json
import os
import sys
import time
from http.client import HTTPConnection

connection = HTTPConnection("127.0.0.1", int(os.environ.get("DN_PORT", "6101")), timeout=10)
for _ in range(120):
    connection.request("GET", "/info")
    info = json.load(connection.getresponse())
    dirty_count = info["meta_cache_stats"]["dirty_count"] + info["chunk_cache_stats"]["dirty_count"]
    if not dirty_count:
        sys.exit()
    time.sleep(0.5)
sys.exit(f"{dirty_count} objects are dirty after 60 s: a client is still writing, or storage rejects writes")
