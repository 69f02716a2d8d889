"""Fakes of the API server, HSDS's nodes and their agents, on real loopback sockets."""
