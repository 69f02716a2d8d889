"""A pytest plugin with real object stores, and the network namespace that they require."""

import os
from contextlib import contextmanager

import pytest

from benchmarks.lab.fault_proxy import FaultProxy
from benchmarks.lab.network_namespace import NamespaceUnavailableError, isolate_network
from benchmarks.lab.object_stores import Azurite, SeaweedFs
from benchmarks.lab.server_process import ProgramNotFoundError

STORE_TYPES = {"s3": SeaweedFs, "azure": Azurite}


@contextmanager
def skip_if_unavailable():
    """A skip in CI would hide that the test never ran, so it fails there."""
    try:
        yield
    except (NamespaceUnavailableError, ProgramNotFoundError) as error:
        if os.environ.get("CI"):
            pytest.fail(f"{error}, and CI is set", pytrace=False)
        pytest.skip(str(error))


@pytest.fixture(autouse=True)
def _enter_namespace_before_other_fixtures(request):
    if "network_namespace" in request.fixturenames:
        request.getfixturevalue("network_namespace")


@pytest.fixture
def network_namespace():
    """Runs the test and its function-scoped fixtures in a new network namespace that has only loopback."""
    with skip_if_unavailable(), isolate_network():
        yield


@pytest.fixture(params=STORE_TYPES)
def object_store(request, network_namespace, tmp_path):
    """Each store in turn. For only one: `@pytest.mark.parametrize("object_store", ["s3"], indirect=True)`."""
    with skip_if_unavailable(), STORE_TYPES[request.param](tmp_path / "object-store") as store:
        yield store


@pytest.fixture
def fault_proxy(object_store):
    with FaultProxy(object_store) as proxy:
        yield proxy
