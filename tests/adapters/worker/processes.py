"""Controls job_server.py and job_client.py."""

import json
import subprocess
import sys
from functools import partial
from pathlib import Path

import trio

from roster.loopback.waiting import wait_until


class ChildProcess:
    async def start_script(self, nursery, script, *arguments):
        async def kill_process(process):
            process.kill()

        command = [sys.executable, Path(__file__).with_name(script), *arguments]
        options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "deliver_cancel": kill_process}
        self.process = await nursery.start(partial(trio.run_process, command, check=False, **options))

    async def send_message(self, message):
        await self.process.stdin.send_all(json.dumps(message).encode() + b"\n")

    async def receive_message(self):
        line = b""
        while not line.endswith(b"\n"):
            data = await self.process.stdout.receive_some()
            assert data, "the child process exited"
            line += data
        return json.loads(line)

    async def terminate(self):
        self.process.terminate()
        await self.process.wait()


class JobServer(ChildProcess):
    async def start(self, nursery, protocol, host, *options):
        self._nursery, self.protocol, self.host = nursery, protocol, host
        await self.start_script(nursery, "job_server.py", protocol, host, *options)
        self.port, self.metrics_port = await self.receive_message()
        return self

    async def update_state(self, **changes):
        await self.send_message(changes)
        return await self.receive_message()

    async def connect_client(self):
        client = ChildProcess()
        await client.start_script(self._nursery, "job_client.py", self.protocol, f"{self.host}:{self.port}")
        await client.send_message("short-job")
        assert await client.receive_message()
        return client

    async def start_job(self, name="job"):
        """Return the client of a job that runs until `finish_jobs`."""
        job_count = (await self.update_state(is_holding_jobs=True))["job_count"]
        client = await self.connect_client()
        await client.send_message(name)

        async def has_job_started():
            return (await self.update_state())["job_count"] > job_count

        await wait_until(has_job_started)
        return client

    async def finish_jobs(self):
        await self.update_state(is_holding_jobs=False)
