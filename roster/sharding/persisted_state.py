"""The table that this daemon last acknowledged, saved so that a restart cannot retract that."""

from pathlib import Path

import structlog
from attrs import frozen

from roster.serialization import DecodeError
from roster.sharding.formats import UnsupportedFormatError, deserialize_versioned, serialize_versioned
from roster.sharding.table import Table

log = structlog.get_logger()

STATE_FILE_NAME = "state.json"


@frozen
class PersistedState:
    uid: str
    table: Table


def load_state(directory: Path) -> PersistedState | None:
    """Return None if there is no usable state. The daemon then confirms nothing until it reads the API."""
    path = directory / STATE_FILE_NAME
    try:
        return deserialize_versioned(path.read_bytes(), PersistedState)
    except FileNotFoundError:
        return None
    except (OSError, DecodeError, UnsupportedFormatError) as error:
        log.warning("saved state ignored", path=str(path), cause=str(error))
        return None


def save_state(directory: Path, state: PersistedState) -> None:
    """Replace the file atomically. On OSError it still holds the last table that was acknowledged."""
    path = directory / STATE_FILE_NAME
    temporary_path = path.with_suffix(".new")
    temporary_path.write_text(serialize_versioned(state))
    temporary_path.replace(path)
