"""Workers that are actors on a Ray cluster. Ray places them, notices their loss, and adds and removes machines."""

import asyncio
import logging
import os
import socket
import time
from dataclasses import dataclass

import ray

from latentloom.engine.errors import LatentloomError
from latentloom.engine.folders import Folders
from latentloom.engine.jobs.ray_actor import INLINE_PIECES, ActorLink, MakeGuest
from latentloom.engine.jobs.service import JobService
from latentloom.engine.jobs.sizing import Resources, Share, Sizing

SECONDS_TO_CONNECT = 10.0
SECONDS_BETWEEN_LOOKS = 0.5


def connect(address: str) -> None:
    """A program that is connected already stays as it is."""
    if ray.is_initialized():
        return
    host, _, port = address.rpartition(":")
    try:
        if host:  # Ray itself would keep trying for minutes
            socket.create_connection((host.strip("[]"), int(port)), SECONDS_TO_CONNECT).close()
        os.environ.update(INLINE_PIECES)
        ray.init(address, logging_level=logging.ERROR)
    except (OSError, OverflowError, ValueError, RuntimeError) as error:
        raise LatentloomError(f"cannot join the Ray cluster at {address}: {error}") from None


@dataclass
class RayPool:
    make_guest: MakeGuest
    folders: Folders
    device: str
    limit: int | None

    async def __call__(self, jobs: JobService) -> None:
        attending: dict[ActorLink, asyncio.Task[None]] = {}
        sizing = Sizing(self.device, self.limit)
        async with asyncio.TaskGroup() as group:
            while True:
                machines = await asyncio.to_thread(_machines)
                wanted = sizing.workers(time.monotonic(), machines, len(jobs.computing), len(jobs.dispatcher.queue))
                jobs.crew.expected = min(wanted, sizing.room)
                attending = {link: task for link, task in attending.items() if not task.done()}
                _retire(attending, jobs, wanted, sizing.share)
                while len(attending) < wanted:
                    link = ActorLink(self.make_guest, sizing.share, self.folders)
                    attending[link] = group.create_task(jobs.attend(link))
                await asyncio.sleep(SECONDS_BETWEEN_LOOKS)


def _machines() -> list[Resources]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def _retire(attending: dict[ActorLink, asyncio.Task[None]], jobs: JobService, wanted: int, share: Share) -> None:
    """Those with another share, once their jobs end; and any surplus, from the not yet placed to the longest idle."""
    busy = {member.link for member in jobs.members_by_job.values()}
    seats = {member.link: seat for seat, member in jobs.crew.members.items()}
    newest_first = [*attending][::-1]
    for link in sorted(newest_first, key=lambda link: seats[link].last_turn if link in seats else -1):
        if link.share != share or (len(attending) > wanted and link not in busy):
            if link in seats:
                jobs.dispatcher.leave(seats[link])
            if link not in busy:
                attending.pop(link).cancel()
