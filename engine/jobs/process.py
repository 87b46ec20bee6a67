"""The server's handle on a worker process."""

import asyncio
import pickle
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Self

from latentloom.engine.jobs.messages import LENGTH_BYTES, frame
from latentloom.engine.jobs.worker import Worker

# -P keeps the current folder off the import path.
COMMAND = (sys.executable, "-P", "-c", "from latentloom.engine.jobs.worker import main; main()")


class WorkerProcess:
    def __init__(self, process: asyncio.subprocess.Process) -> None:
        assert process.stdin and process.stdout
        self._process, self._outgoing, self._incoming = process, process.stdin, process.stdout

    @classmethod
    async def start(cls, make_worker: Callable[[], Worker]) -> Self:
        pipe = asyncio.subprocess.PIPE
        started = cls(await asyncio.create_subprocess_exec(*COMMAND, stdin=pipe, stdout=pipe))
        started.send(make_worker)
        return started

    def send(self, message: object) -> None:
        self._outgoing.write(frame(message))

    async def receive(self) -> object | None:
        """None once the process has gone."""
        try:
            length = int.from_bytes(await self._incoming.readexactly(LENGTH_BYTES))
            return pickle.loads(await self._incoming.readexactly(length))
        except asyncio.IncompleteReadError:
            return None

    def kill(self) -> None:
        with suppress(ProcessLookupError):
            self._process.kill()

    async def stop(self) -> str:
        """How it ended. Closing its input ends a worker; one that is stuck in native code is killed."""
        self._outgoing.close()
        try:
            code = await asyncio.wait_for(self._process.wait(), 1)
        except TimeoutError:
            self.kill()
            code = await self._process.wait()
        if code == -9:
            return "was killed, most often because memory ran out"
        return f"crashed ({signal.strsignal(-code)})" if code < 0 else f"ended with status {code}"
