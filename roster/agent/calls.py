"""The calls that an sn makes to a dn: what each does, and the headers that the agents add."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

POD_HEADER = "Roster-Pod"
"""In a call, the UID of the pod that it is meant for. In a response, the UID of the pod that answered."""
FAILURE_HEADER = "Roster-Failure"
"""A FailureCause, in the response to a call that failed and may have had an effect."""
REJECTED_STATUS = 503
"""The call had no effect and can be sent again. A dn without the agent uses it in the same sense."""
TABLE_PATH = "/roster/table"
GARBAGE_PATH = "/roster/garbage"
INFO_PATHS = frozenset({"/info", "/about", "/metrics"})

_OBJECT_COLLECTIONS = ("groups", "datasets", "datatypes")
KNOWN_DN_ROUTES = frozenset(
    {
        *INFO_PATHS,
        *("/domains", "/acls/{username}", "/chunks/{id}", "/roots/{id}", "/prestop"),
        *("/groups/{id}/links", "/datasets/{id}/shape"),
        *(f"/{name}{suffix}" for name in _OBJECT_COLLECTIONS for suffix in ("", "/{id}", "/{id}/attributes")),
    }
)


def is_write_call(method: str, path: str, params: Mapping[str, str]) -> bool:
    if method != "POST":
        return method in ("PUT", "DELETE")
    # Any other POST is a read whose selection is too long for a URL.
    return path[1:] in _OBJECT_COLLECTIONS or params.get("action") == "put"


def is_repeatable_call(method: str, path: str, params: Mapping[str, str], json_body: Any) -> bool:
    """Return True if sending the call twice has the same effect and result as sending it once."""
    if not is_write_call(method, path, params):
        return True
    if path.startswith("/chunks/"):
        return "query" not in params
    if path.startswith("/datasets/") and path.endswith("/shape"):
        return "extend" not in json_body
    if path.endswith(("/attributes", "/links")):
        return True  # the sn ignores the 404 of a second DELETE
    # What remains are ACL updates and flushes, and the creation and deletion of objects and domains.
    return method == "PUT" and path != "/domains"
