"""Scenarios on the REST API, where each status and body can be compared."""

from array import array

INTEGER = "H5T_STD_I32LE"
BINARY = "application/octet-stream"
PERMISSIONS = ("read", "create", "update", "delete", "readACL", "updateACL")


def create_dataset(session, root, name, length, **creation_properties):
    """Return the path of a resizable dataset with chunks of 8 integers."""
    body = {
        "type": INTEGER,
        "shape": [length],
        "maxdims": [0],
        "link": {"id": root, "name": name},
        "creationProperties": {"layout": {"class": "H5D_CHUNKED", "dims": [8]}, **creation_properties},
    }
    return f"/datasets/{session.send_request('POST', '/datasets', body, status=201)['id']}"


def select_points(session):
    dataset = create_dataset(session, session.create_domain(), "values", 40, fillValue=7)
    session.send_request("PUT", f"{dataset}/value", {"points": [1, 9, 33], "value": [10, 20, 30]})
    session.send_request("POST", f"{dataset}/value", {"points": [33, 2, 9, 20]})
    # The same values again, and the fill value in a chunk that is not stored, change nothing.
    session.send_request("PUT", f"{dataset}/value?select=[1:2]", {"value": [10]})
    session.send_request("PUT", f"{dataset}/value?select=[16:18]", {"value": [7, 7]})
    data = array("i", range(5)).tobytes()
    session.send_request(
        "PUT", f"{dataset}/value?select=[0:40:8]", content=data, headers={"Content-Type": BINARY}
    )
    session.send_request("GET", f"{dataset}/value", headers={"Accept": BINARY})
    session.send_request("GET", f"{dataset}/value?select=[3:38:5]")


def resize_and_append(session):
    filters = [{"class": "H5Z_FILTER_DEFLATE", "id": 1, "level": 4, "name": "gzip"}]
    dataset = create_dataset(session, session.create_domain(), "values", 20, fillValue=-1, filters=filters)
    session.send_request("PUT", f"{dataset}/value", {"value": list(range(20))})
    session.send_request("PUT", f"{dataset}/value", {"append": 10, "value": list(range(10))})
    session.send_request("PUT", f"{dataset}/shape", {"extend": 3}, status=201)
    session.send_request("GET", f"{dataset}/value")
    session.flush_domain()  # stock HSDS never finishes a flush once it has deleted a dirty chunk
    for length in (12, 40):
        session.send_request("PUT", f"{dataset}/shape", {"shape": [length]}, status=201)
        session.send_request("GET", f"{dataset}/shape")
        session.send_request("GET", f"{dataset}/value")


def initialize_chunks(session):
    """A chunk with an initializer is stored when it is first read."""
    initializer = ["arange", "--start=100", "--step=2"]
    dataset = create_dataset(session, session.create_domain(), "values", 40, initializer=initializer)
    assert session.send_request("GET", f"{dataset}/value?select=[0:16]")["value"][9] == 118
    session.send_request("POST", f"{dataset}/value", {"points": [17]})
    session.send_request("PUT", f"{dataset}/value?select=[2:4]", {"value": [1, 2]})
    session.send_request("PUT", f"{dataset}/value?select=[9:10]", {"value": [118]})
    session.send_request("GET", f"{dataset}/value?select=[0:24]")
    session.flush_domain()


def change_acls(session):
    root = session.create_domain()
    session.send_request("GET", "/", user="guest", status=403)
    session.send_request("PUT", "/acls/guest", {name: name == "read" for name in PERMISSIONS}, status=201)
    session.send_request("GET", "/", user="guest")
    session.send_request("POST", "/groups", {}, user="guest", status=403)
    session.send_request("PUT", "/acls/guest", {"create": True}, status=201)
    session.send_request("GET", "/acls")
    session.send_request("POST", "/groups", {"link": {"id": root, "name": "group"}}, user="guest", status=201)
    session.send_request("GET", "/acls/unknown", status=404)
    session.send_request("GET", "/", user="unknown", status=401)
    session.send_request("GET", "/", user=None, status=401)


def delete_and_recreate(session):
    for _ in range(2):
        root = session.create_domain()
        dataset = create_dataset(session, root, "values", 8)
        session.send_request("PUT", f"{dataset}/value", {"value": list(range(8))})
        session.flush_domain()  # stock HSDS could store a dirty chunk after the garbage collection
        session.send_request("DELETE", "/")
        session.send_request("GET", "/", status=410)
    root = session.create_domain()
    dataset = create_dataset(session, root, "values", 8)
    session.send_request("PUT", f"{dataset}/value", {"value": list(range(8))})
    session.flush_domain()  # deleting a dataset removes only the chunks that are in storage
    group = f"/groups/{session.send_request('POST', '/groups', {}, status=201)['id']}"
    datatype = f"/datatypes/{session.send_request('POST', '/datatypes', {'type': INTEGER}, status=201)['id']}"
    for path in (dataset, group, datatype):
        attribute = f"{path}/attributes/name"
        for value in (1, 2):
            session.send_request("PUT", attribute, {"type": INTEGER, "value": value}, status=201)
            session.send_request("GET", attribute)
            session.send_request("DELETE", attribute)
            session.send_request("GET", attribute, status=410)
        session.send_request("DELETE", path)
        session.send_request("GET", path, status=410)
    link = f"/groups/{root}/links/soft"
    for target in ("/first", "/second"):
        session.send_request("PUT", link, {"h5path": target}, status=201)
        session.send_request("GET", link)
        session.send_request("DELETE", link)
        session.send_request("GET", link, status=410)


def send_invalid_requests(session):
    session.send_request("GET", "/", status=404)
    root = session.create_domain()
    group, dataset = f"/groups/{root}", create_dataset(session, root, "values", 16)
    attribute = f"{group}/attributes/name"
    session.send_request("PUT", attribute, {"type": INTEGER, "value": 1}, status=201)
    for status, method, path, body in [
        (409, "PUT", "/", {}),
        (400, "GET", "/groups/not-an-id", None),
        (404, "GET", f"/datasets/d{root[1:]}", None),
        (404, "GET", f"{group}/attributes/missing", None),
        (404, "GET", f"{group}/links/missing", None),
        (200, "DELETE", f"{group}/links/missing", None),
        (200, "PUT", attribute, {"type": INTEGER, "value": 1}),
        (409, "PUT", attribute, {"type": INTEGER, "value": 2}),
        (400, "PUT", attribute, {"type": "no-such-type", "value": 2}),
        (409, "PUT", f"{group}/links/values", {"h5path": "/elsewhere"}),
        (403, "DELETE", group, None),
        (400, "POST", "/datasets", {"shape": [4]}),
        (400, "GET", f"{dataset}/value?select=[0:99]", None),
        (400, "PUT", f"{dataset}/value", {"value": [1, 2]}),
        (400, "PUT", f"{dataset}/shape", {"shape": [4, 4]}),
        (404, "GET", "/no-such-route", None),
        (405, "POST", "/acls", {}),
    ]:
        session.send_request(method, path, body, status=status)
    session.send_request(
        "PUT", attribute, content=b"{", headers={"Content-Type": "application/json"}, status=400
    )
    session.send_request("GET", "/?bucket=missing", status=404)
    # A refused write must not undo the acknowledged ones on the same object.
    session.send_request("GET", f"{group}/attributes?IncludeData=1")
    session.send_request("GET", f"{group}/links")


def flush_and_rescan(session):
    root = session.create_domain()
    dataset = create_dataset(session, root, "values", 40)
    session.send_request("PUT", f"{dataset}/value?select=[0:20]", {"value": list(range(1, 21))})
    session.flush_domain()
    chunks = (session.bucket_directory / "db" / root[2:19] / "d").glob("*/[0-9]")
    session.record("stored after the flush", sorted(path.name for path in chunks))
    session.send_request("PUT", "/?rescan=1", {}, status=204)
    assert session.send_request("GET", "/?verbose=1")["num_chunks"] == 3
    session.send_request("GET", f"{dataset}?verbose=1")
