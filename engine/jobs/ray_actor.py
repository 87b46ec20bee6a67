"""A worker inside a Ray actor, and the server's link to it."""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from queue import Queue
from typing import Any

import ray
from ray.exceptions import RayTaskError

from latentloom.engine.errors import LatentloomError
from latentloom.engine.events import NodeFinished
from latentloom.engine.folders import Folders
from latentloom.engine.jobs import luggage
from latentloom.engine.jobs import messages as m
from latentloom.engine.jobs.cluster_folders import GuestFolders
from latentloom.engine.jobs.job import Failure, State
from latentloom.engine.jobs.sizing import Share, room_in
from latentloom.engine.jobs.worker import Inbox, Worker, in_background

MESSAGES_HELD = 1024  # after which a worker waits for the server, as it would on a pipe
# A piece of a file then goes inside the call, which is several times sooner than through Ray's object store.
INLINE_PIECES = {"RAY_max_direct_call_object_size": str(luggage.PIECE_BYTES + (1 << 20))}

# From the number of workers that fit on the machine, and whether they compute on its CPU. Its folders are GuestFolders.
MakeGuest = Callable[[int, bool], Worker]


# One call waits for news, one brings a message or an input, and one takes an output.
@ray.remote(max_concurrency=3, runtime_env={"env_vars": INLINE_PIECES})
class LatentloomWorker(luggage.Porter):
    def __init__(self, make_guest: MakeGuest, share: Share) -> None:
        logging.basicConfig(format="%(message)s")
        node = next(node for node in ray.nodes() if node["NodeID"] == ray.get_runtime_context().get_node_id())
        worker = make_guest(room_in([node["Resources"]], share), "GPU" not in share)
        assert isinstance(worker.folders, GuestFolders)
        super().__init__(worker.folders, worker.folders.copies)
        self._name = f"{node['NodeName']}, {', '.join(f'GPU {gpu}' for gpu in ray.get_gpu_ids()) or 'CPU'}"
        self._inbox, self._news = Inbox(), Queue[object](MESSAGES_HELD)
        in_background(partial(worker.work, self._inbox, self._news.put, is_remote=True))

    def name(self) -> str:
        return self._name

    def tell(self, message: object) -> None:
        self._inbox.put(message)

    def news(self) -> list[object]:
        return [self._news.get(), *(self._news.get() for _ in range(self._news.qsize()))]


class ActorLink:
    """It carries the files too, so that neither the job service nor the worker need know that they are apart."""

    def __init__(self, make_guest: MakeGuest, share: Share, folders: Folders) -> None:
        self.name, self.share, self._folders = "on Ray", share, folders
        asking = LatentloomWorker.options(num_cpus=share.get("CPU", 0), num_gpus=share.get("GPU", 0))  # type: ignore[attr-defined]
        self._actor: Any = asking.remote(make_guest, share)
        self._outgoing: asyncio.Queue[object] = asyncio.Queue()
        self._incoming: asyncio.Queue[object] = asyncio.Queue(MESSAGES_HELD)
        self._failures: dict[str, Failure] = {}  # of the jobs whose outputs could not be brought
        self._ending = "was stopped"
        self._carrying = asyncio.create_task(self._carry())

    def send(self, message: object) -> None:
        self._outgoing.put_nowait(message)

    async def receive(self) -> object | None:
        return await self._incoming.get()

    def kill(self) -> None:
        ray.kill(self._actor)

    async def stop(self) -> str:
        self._carrying.cancel()
        self.kill()
        await asyncio.wait([self._carrying])
        return self._ending

    async def _carry(self) -> None:
        try:
            async with asyncio.TaskGroup() as group:
                self.name = f"on {await self._actor.name.remote()}"
                group.create_task(self._carry_out())
                await self._carry_in()
        except ExceptionGroup as errors:
            self._ending = f"was lost: {_reason(errors.exceptions[0])}"
        await self._incoming.put(None)

    async def _carry_out(self) -> None:
        """One call at a time, since Ray does not keep the order of calls to an actor with threads."""
        while message := await self._outgoing.get():
            if isinstance(message, m.Upcoming):
                message = m.Upcoming([run for run in message.runs if not await self._send_inputs(run)])
            elif isinstance(message, m.Run) and (failure := await self._send_inputs(message)):
                await self._incoming.put(m.Ended(message.job, State.FAILED, failure))
                continue
            await self._actor.tell.remote(message)

    async def _send_inputs(self, run: m.Run) -> Failure | None:
        if not run.inputs:
            return None
        locate = partial(luggage.source_of, self._folders)
        try:
            manifest = await asyncio.to_thread(luggage.manifest_of, run.inputs, locate)
            for name in await self._actor.lacking.remote(run.inputs, manifest):
                pieces = luggage.pieces_of(locate(name))
                while piece := await asyncio.to_thread(next, pieces, None):
                    await self._actor.put.remote(name, piece)
        except (OSError, RayTaskError) as error:
            return _failure("an input could not be sent to the worker", error)
        return None

    async def _carry_in(self) -> None:
        while True:
            for message in await self._actor.news.remote():
                if arrived := await self._with_outputs(message):
                    await self._incoming.put(arrived)

    async def _with_outputs(self, message: object) -> object | None:
        match message:
            case m.Happened(job) if job in self._failures:
                return None
            case m.Happened(job, NodeFinished(saved=saved) as event) if saved:
                try:
                    here = await luggage.collect(self._folders, saved, self._actor.take.remote)
                    return m.Happened(job, replace(event, saved=here))
                except (OSError, LatentloomError, RayTaskError) as error:
                    self._failures[job] = _failure(f"the files of node {event.node} could not be stored", error)
                    self.send(m.Cancel(job))
                    return None
            case m.Ended(job) if job in self._failures:
                return replace(message, state=State.FAILED, failure=self._failures.pop(job))
        return message


def _failure(what: str, error: Exception) -> Failure:
    cause = error.cause if isinstance(error, RayTaskError) else error
    return Failure("node_failed", f"{what}: {cause}", type(cause).__name__)


def _reason(error: Exception) -> str:
    """Ray puts the gist last, after identifiers and tracebacks."""
    return (str(error).strip() or repr(error)).splitlines()[-1].strip()
