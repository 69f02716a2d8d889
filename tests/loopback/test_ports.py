import socket

import pytest

from roster.loopback import ports
from roster.loopback.ports import reserve_port


def restrict_candidates(monkeypatch, port):
    monkeypatch.setattr(ports.random, "sample", lambda *_: [port])


def test_reserved_port_is_not_allocated_again(monkeypatch):
    with reserve_port() as port:
        restrict_candidates(monkeypatch, port)
        with pytest.raises(OSError, match="no free loopback port"), reserve_port():
            pass


def test_port_with_a_listener_is_not_allocated(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        restrict_candidates(monkeypatch, listener.getsockname()[1])
        with pytest.raises(OSError, match="no free loopback port"), reserve_port():
            pass


def test_reserved_port_can_be_bound_and_is_released_after_the_block(monkeypatch):
    with reserve_port() as port:
        socket.create_server(("127.0.0.1", port)).close()
    restrict_candidates(monkeypatch, port)
    with reserve_port() as reallocated_port:
        assert reallocated_port == port
