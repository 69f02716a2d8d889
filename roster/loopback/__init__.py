"""A whole install on 127.0.0.1, with real HSDS nodes and real daemons: for the demo, and for tests."""
