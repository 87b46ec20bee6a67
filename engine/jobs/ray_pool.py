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
from latentloom.engine.jobs.dispatch import Seat
from latentloom.engine.jobs.ray_actor import INLINE_PIECES, ActorLink, MakeGuest
from latentloom.engine.jobs.service import JobService
from latentloom.engine.jobs.sizing import Demand, Resources, room_in, share_for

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
        demand, share, room = Demand(self.limit), share_for([], self.device, self.limit), 0
        async with asyncio.TaskGroup() as group:
            while True:
                machines = await asyncio.to_thread(_machines)
                if not room_in(machines, share) or not room:  # else it stays, since threads decide the last bits
                    share = share_for(machines, self.device, self.limit)
                room = room_in(machines, share)
                wanted = demand.workers(time.monotonic(), room, len(jobs.computing), len(jobs.dispatcher.queue))
                jobs.crew.expected = min(wanted, room)
                attending = {link: task for link, task in attending.items() if not task.done()}
                for link, seat in _spare(list(attending), jobs):
                    if len(attending) > wanted or link.share != share:
                        jobs.dispatcher.leave(seat)  # now, so that it gets no job before the cancel takes effect
                        attending.pop(link).cancel()
                while len(attending) < wanted:
                    link = ActorLink(self.make_guest, share, self.folders)
                    attending[link] = group.create_task(jobs.attend(link))
                await asyncio.sleep(SECONDS_BETWEEN_LOOKS)


def _machines() -> list[Resources]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def _spare(links: list[ActorLink], jobs: JobService) -> list[tuple[ActorLink, Seat]]:
    """Those without a job: first the newest that Ray has not placed, then the longest idle."""
    busy = {member.link for member in jobs.members_by_job.values()}
    seats = {member.link: seat for seat, member in jobs.crew.members.items()}
    spare = [(link, seats.get(link) or Seat(last_turn=-1)) for link in reversed(links) if link not in busy]
    return sorted(spare, key=lambda pair: pair[1].last_turn)
