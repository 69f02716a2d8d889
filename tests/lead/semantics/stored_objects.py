"""Reads a POSIX bucket into a form that does not depend on ids and times."""

import hashlib
import json

from roster.agent.storage.store import RESERVED_PREFIX
from tests.lead.semantics.session import OBJECT_ID, remove_volatile_values

_OBJECT_FILE_NAMES = (".group.json", ".dataset.json", ".datatype.json")


def read_stored_objects(bucket_directory):
    """Return a sorted list with a line for each file: its name and its content."""
    files = {
        key: path.read_bytes()
        for path in bucket_directory.rglob("*")
        if path.is_file() and not (key := str(path.relative_to(bucket_directory))).startswith(RESERVED_PREFIX)
    }
    documents = {key: json.loads(data) for key, data in files.items() if key.endswith(".json")}
    ids_by_directory = {
        key.rpartition("/")[0]: document["id"]
        for key, document in documents.items()
        if key.endswith(_OBJECT_FILE_NAMES)
    }
    paths = _find_object_paths(documents)

    def replace_ids(text):
        return OBJECT_ID.sub(lambda match: paths.get(match[0], "<unlinked>"), text)

    def describe_file(key):
        directory, _, name = key.rpartition("/")
        if key.startswith("db/"):
            directory = replace_ids(ids_by_directory.get(directory, "<deleted>"))
        if key not in documents:
            return f"{directory}/{name}: {hashlib.sha256(files[key]).hexdigest()}"
        document = json.loads(replace_ids(json.dumps(remove_volatile_values(documents[key]))))
        return f"{directory}/{name}: {json.dumps(document, sort_keys=True)}"

    return sorted(map(describe_file, files))


def _find_object_paths(documents):
    """Return the first path, in breadth-first order, of each object that a domain's links lead to."""
    objects = {document["id"]: document for document in documents.values() if "id" in document}
    queue = [
        (document["root"], key)
        for key, document in sorted(documents.items())
        if key.endswith(".domain.json") and "root" in document
    ]
    paths = {}
    for object_id, path in queue:
        if object_id not in paths:
            paths[object_id] = path
            links = sorted(objects.get(object_id, {}).get("links", {}).items())
            queue += [(link["id"], f"{path}/{name}") for name, link in links if "id" in link]
    return paths
