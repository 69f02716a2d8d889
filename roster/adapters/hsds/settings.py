"""The configuration of a daemon for HSDS."""

from enum import StrEnum
from pathlib import Path

from attrs import field, frozen

from roster import defaults
from roster.adapters.hsds.adapter import build_ports
from roster.core.pods import Ports
from roster.daemon.settings import DaemonSettings
from roster.sharding.timeouts import Timeouts


class WriteMode(StrEnum):
    WRITE_THROUGH = "write-through"
    WRITE_BACK = "write-back"


@frozen(kw_only=True)
class HsdsSettings(DaemonSettings):
    ports: Ports = field(factory=build_ports)
    head_port: int = defaults.HEAD_PORT
    state_directory: Path = Path(defaults.STATE_DIRECTORY)
    write_mode: WriteMode = WriteMode.WRITE_THROUGH
    hold_timeout: float = defaults.HOLD_TIMEOUT
    linger: float = defaults.LINGER
    timeouts: Timeouts = field(factory=Timeouts)
