"""The state of the object that holds the table, apart from the table itself."""

from typing import NamedTuple


class Revision(NamedTuple):
    """A write is conditional on `resource_version`, so it cannot overtake a change of the other fields."""

    resource_version: str = ""
    """Empty if the object does not exist."""
    pause_note: str = ""
    """Since when and why joins and evictions are suspended. Empty if they are not."""
    history: str = ""
    """The serialized record of recent handoffs."""
