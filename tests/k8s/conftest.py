"""Tests on a real cluster. They run only against a context that is named on the command line."""

from contextlib import contextmanager

import pytest

from benchmarks.lab.helm_release import HelmRelease, install_chart
from benchmarks.lab.images import LAB_IMAGES, ImageNames
from benchmarks.lab.namespace import NamespaceFixture, create_namespace
from benchmarks.lab.sources import extract_previous_chart


def pytest_addoption(parser):
    add_option = parser.getgroup("cluster").addoption
    add_option(
        "--context", help="kubeconfig context of the lab, or of a disposable one-node cluster (required)"
    )
    add_option("--roster-image", default=LAB_IMAGES.roster)
    add_option("--previous-roster-image", default=LAB_IMAGES.previous_roster)
    add_option("--toolbox-image", default=LAB_IMAGES.toolbox)
    add_option(
        "--hsds-repository", default=LAB_IMAGES.hsds_repository, help="has a tag for each HSDS version"
    )


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.failed:
        for namespace in NamespaceFixture.active_instances:
            report.sections.append((f"namespace {namespace.name}", namespace.collect_diagnostics()))
    return report


def pytest_terminal_summary(terminalreporter):
    """Print the recorded latencies. They depend on the machine, so no test asserts on them."""
    reports = terminalreporter.getreports("passed") + terminalreporter.getreports("failed")
    for report in reports:
        for name, value in getattr(report, "user_properties", []):
            terminalreporter.line(f"{report.head_line}, {name}: {value}")


@pytest.fixture(scope="session")
def context(pytestconfig):
    if not pytestconfig.option.context:
        pytest.exit("--context is required: these tests inject faults into the cluster", returncode=4)
    return pytestconfig.option.context


@pytest.fixture(scope="session")
def images(pytestconfig):
    option = pytestconfig.option
    return ImageNames(
        roster=option.roster_image,
        toolbox=option.toolbox_image,
        previous_roster=option.previous_roster_image,
        hsds_repository=option.hsds_repository,
    )


@pytest.fixture(scope="session")
def previous_chart(tmp_path_factory):
    """The chart directory of the release whose image is `images.previous_roster`."""
    return extract_previous_chart(tmp_path_factory.mktemp("previous-release"))


@pytest.fixture
def namespace(context, images):
    """A namespace for one test."""
    with create_namespace(context, images) as namespace:
        yield namespace


@pytest.fixture(scope="module")
def shared_namespace(context, images):
    """A namespace for the tests of one module, which share what is installed in it."""
    with create_namespace(context, images) as namespace:
        yield namespace


@pytest.fixture(scope="module")
def release(shared_namespace):
    """A release of the chart for the tests of one module. Each test first scales it to the size it needs."""
    install_chart(shared_namespace)
    return HelmRelease(shared_namespace)


@pytest.fixture
def generate_checked_load(record_property):
    """Generate load while a block runs, then assert that no write was lost and no read was stale."""

    @contextmanager
    def generate_checked_load(namespace, *options, addresses=None, allow_failed_requests=False):
        addresses = addresses or [namespace.get_service_address()]
        with namespace.toolbox.generate_load(*addresses, *options) as result:
            yield result
        record_property("load", repr(result))
        assert result.acknowledged_count
        assert not result.lost_writes
        assert not result.stale_reads
        assert allow_failed_requests or not result.failed_requests

    return generate_checked_load
