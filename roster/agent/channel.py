"""The agent's connection to the daemon of its pod."""

from __future__ import annotations

import asyncio
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from .protocol import BUSY_SIGNAL, HEARTBEAT_INTERVAL, AgentStatus, Assignment, encode_message

RECONNECT_INTERVAL = 0.05
MAX_LINE_BYTES = 2**20
BUSY_TIMEOUT = 60.0
"""An event loop that computes for longer than this without yielding is reported as silent."""
MIN_BUSY_CPU_SECONDS = 0.01


class DaemonChannel:
    """Delivers assignments and sends statuses. The node keeps its last assignment while disconnected."""

    def __init__(
        self, port: int, get_status: Callable[[], AgentStatus], on_assignment: Callable[[Assignment], None]
    ) -> None:
        self._port, self._get_status, self._on_assignment = port, get_status, on_assignment
        self._writer: asyncio.StreamWriter | None = None
        self._is_send_scheduled = False
        self._heartbeat_at = time.monotonic()

    @property
    def is_connected(self) -> bool:
        return self._writer is not None

    def schedule_status(self) -> None:
        """Send the status once the current callback has returned."""
        if not self._is_send_scheduled:
            self._is_send_scheduled = True
            asyncio.get_running_loop().call_soon(self.send_status)

    def send_status(self) -> None:
        self._is_send_scheduled = False
        # Statuses must not accumulate for a daemon that is frozen. The next heartbeat replaces this one.
        if self._writer and not self._writer.transport.get_write_buffer_size():
            self._writer.write(encode_message(self._get_status()))

    async def run(self) -> None:
        threading.Thread(target=self._signal_while_busy, daemon=True).start()
        await asyncio.gather(self._run_connection_loop(), self._run_heartbeat_loop())

    async def _run_connection_loop(self) -> None:
        while True:
            with suppress(OSError, asyncio.IncompleteReadError):
                reader, self._writer = await asyncio.open_connection(
                    "127.0.0.1", self._port, limit=MAX_LINE_BYTES
                )
                try:
                    self.send_status()
                    while True:
                        self._on_assignment(Assignment.decode(await reader.readuntil()))
                finally:
                    self._writer.close()
                    self._writer = None
            await asyncio.sleep(RECONNECT_INTERVAL)

    async def _run_heartbeat_loop(self) -> None:
        while True:
            # The sn and the dn share this clock, so their heartbeats wake the daemon once.
            await asyncio.sleep(HEARTBEAT_INTERVAL - time.monotonic() % HEARTBEAT_INTERVAL)
            self._heartbeat_at = time.monotonic()
            self.send_status()

    def _signal_while_busy(self) -> None:
        """HSDS compresses and scans on its event loop. Use of CPU tells that apart from a hang."""
        while True:
            cpu_seconds = time.process_time()
            time.sleep(HEARTBEAT_INTERVAL)
            is_overdue = HEARTBEAT_INTERVAL < time.monotonic() - self._heartbeat_at < BUSY_TIMEOUT
            is_computing = time.process_time() - cpu_seconds > MIN_BUSY_CPU_SECONDS
            writer = self._writer
            if is_overdue and is_computing and writer and not writer.transport.get_write_buffer_size():
                with suppress(OSError):
                    os.write(writer.get_extra_info("socket").fileno(), BUSY_SIGNAL)
