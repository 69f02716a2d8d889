"""The table, the lease and the handoff: a pure state machine, and the controller that runs it.

Each pod has a frontend, which routes requests by the table, and a data node, which owns keys by it.
"""
