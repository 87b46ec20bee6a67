"""Workers that are processes on this machine."""

import asyncio
import os
import pickle
import signal
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Self

from latentloom.engine.jobs.child import LENGTH_BYTES, frame
from latentloom.engine.jobs.service import JobService
from latentloom.engine.jobs.worker import Worker

# -P keeps the current folder off the import path.
COMMAND = (sys.executable, "-P", "-c", "from latentloom.engine.jobs.child import main; main()")


@dataclass(frozen=True)
class Post:
    """A place for one worker."""

    name: str
    make_worker: Callable[[], Worker]
    environment: Mapping[str, str] = field(default_factory=dict)


async def keep_filled(posts: Iterator[Post], jobs: JobService) -> None:
    """Keep a worker alive at each post, until cancelled. The first starts while the others are still being found."""

    async def fill(post: Post) -> None:
        while True:
            await jobs.attend(await WorkerProcess.start(post))

    async with asyncio.TaskGroup() as group:
        while post := await asyncio.to_thread(lambda: next(posts, None)):
            group.create_task(fill(post))


class WorkerProcess:
    def __init__(self, name: str, process: asyncio.subprocess.Process) -> None:
        assert process.stdin and process.stdout
        self.name, self._process, self._outgoing, self._incoming = name, process, process.stdin, process.stdout

    @classmethod
    async def start(cls, post: Post) -> Self:
        pipe, environment = asyncio.subprocess.PIPE, {**os.environ, **post.environment}
        process = await asyncio.create_subprocess_exec(*COMMAND, stdin=pipe, stdout=pipe, env=environment)
        (started := cls(post.name, process)).send(post.make_worker)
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
        impatience = asyncio.get_running_loop().call_later(1, self.kill)
        await self._incoming.read()  # or else asyncio might never see the end of a pipe that it had stopped reading
        code = await self._process.wait()
        impatience.cancel()
        if code == -9:
            return "was killed, most often because memory ran out"
        return f"crashed ({signal.strsignal(-code)})" if code < 0 else f"ended with status {code}"
