"""The reading of a metrics page and of the socket table."""

import os
from types import SimpleNamespace

import psutil
import pytest

from roster.adapters.worker.metrics import read_samples, sum_samples
from roster.adapters.worker.sockets import describe_listening_ports, list_clients
from roster.serialization import DecodeError


@pytest.mark.parametrize(
    ("page", "expected_count"),
    [
        (b"jobs 2\n", 2),
        (b'# TYPE jobs gauge\njobs{queue="a"} 2\njobs{queue="b"} 1.0\njobs_done 9\n', 3),
        (b'jobs{queue="a"} 1\njobs{queue="b"} -1\n', 1),
        (b"# HELP jobs Running jobs\n# TYPE jobs gauge\n", 0),
        (b"other{ \xff\njobs 0.5\r\n", 1),
    ],
)
def test_samples_of_the_gauge_are_summed(page, expected_count):
    assert sum_samples(read_samples(page, "jobs")) == expected_count


@pytest.mark.parametrize(
    ("page", "name", "expected_error"),
    [
        (b"jobs_done 1\n", "jobs", "there is no metric jobs"),
        (b"jobs NaN\n", "jobs", "not a finite number"),
        (b"<p>jobs are running</p>\n", "jobs", "malformed"),
        (b"# TYPE jobs_total counter\njobs_total 1\n", "jobs_total", "is a counter, not a gauge"),
        (b"# TYPE jobs histogram\njobs_count 1\n", "jobs", "is a histogram, not a gauge"),
    ],
)
def test_unusable_metric_is_an_error(page, name, expected_error):
    with pytest.raises(DecodeError, match=expected_error):
        read_samples(page, name)


class Endpoint(tuple):
    ip = property(lambda self: self[0])
    port = property(lambda self: self[1])


def build_socket(local, remote=(), pid=None):
    status = psutil.CONN_ESTABLISHED if remote else psutil.CONN_LISTEN
    return SimpleNamespace(laddr=Endpoint(local), raddr=Endpoint(remote), status=status, pid=pid)


def test_only_the_daemons_own_connection_is_left_out(monkeypatch):
    table = [
        build_socket(("127.0.0.2", 40000), ("127.0.0.2", 80), os.getpid()),
        build_socket(("::ffff:127.0.0.2", 80), ("::ffff:127.0.0.2", 40000)),
        build_socket(("::ffff:127.0.0.2", 80), ("::ffff:127.0.0.9", 40000)),
        build_socket(("127.0.0.2", 81), ("127.0.0.9", 40001)),
    ]
    monkeypatch.setattr(psutil, "net_connections", lambda kind: table)
    assert list_clients(80) == [("127.0.0.9", 40000)]


def test_listening_ports_leave_out_the_daemons_own(monkeypatch):
    table = [build_socket(("::", 5200), pid=os.getpid())]
    monkeypatch.setattr(psutil, "net_connections", lambda kind: table)
    assert describe_listening_ports() == "the pod listens on no port"
    table += [build_socket(address) for address in [("::1", 81), ("::", 80), ("127.0.0.1", 80)]]
    assert describe_listening_ports() == "the pod listens on 80, 81 (loopback only)"
