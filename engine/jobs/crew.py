"""The workers that are ready, wherever they run, and the questions that only they can answer."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from typing import Protocol

from latentloom.engine.explain import Verdict
from latentloom.engine.jobs.dispatch import Seat
from latentloom.engine.jobs.messages import Describe, Explain, Explained, Release
from latentloom.engine.jobs.needs import Names
from latentloom.engine.node import Hardware

SECONDS_TO_DESCRIBE = 10.0
SECONDS_TO_EXPLAIN = 60.0  # the first answer may have to wait for torch to be imported


class Link(Protocol):
    """The server's handle on one worker. Messages keep their order, each way."""

    name: str

    def send(self, message: object) -> None: ...

    async def receive(self) -> object | None:
        """None once the worker has gone."""

    def kill(self) -> None: ...

    async def stop(self) -> str:
        """How it ended, to follow the words "the worker"."""


@dataclass(eq=False)
class Member:
    link: Link
    seat: Seat = field(default_factory=Seat)
    jobs: list[str] = field(default_factory=list)  # two, while one's files are being written
    computing: str | None = None
    hardware: list[Hardware] | None = None
    questions: dict[int, asyncio.Future[list[Verdict] | None]] = field(default_factory=dict)


class Crew:
    def __init__(self) -> None:
        self.members: dict[Seat, Member] = {}
        # By FOLDER/NAME, on workers with folders of their own. Those that left count, since they may come back.
        self.stock: Names = frozenset()
        self.expected = 0  # how many a cluster has been asked for, and has room for
        self._changed = asyncio.Event()
        self._question_numbers = count()

    def add(self, member: Member) -> None:
        self.members[member.seat] = member
        self.note_change(member)

    def remove(self, member: Member) -> None:
        self.members.pop(member.seat, None)
        for number in list(member.questions):
            self.answer(member, Explained(number, None))
        self.note_change(member)

    def note_change(self, member: Member) -> None:
        if member.seat.stock and not member.seat.stock <= self.stock:
            self.stock |= member.seat.stock
        self._changed.set()
        self._changed.clear()

    def release_memory(self) -> None:
        for seat, member in self.members.items():
            member.link.send(Release())
            seat.forget()

    async def hardware(self) -> list[Hardware]:
        """Each worker's latest word on it, which is waited for only the first time."""
        members = self.members.values()
        with suppress(TimeoutError):
            async with asyncio.timeout(SECONDS_TO_DESCRIBE):
                await self._someone()
                asked = [member for member in members if member.hardware is None or not member.jobs]
                for member in asked:
                    member.link.send(Describe())
                while any(member.hardware is None and member.seat in self.members for member in asked):
                    await self._changed.wait()
        return [device for member in members for device in member.hardware or ()]

    async def explain(self, workflow: str) -> list[Verdict] | None:
        """What the workflow would run on the worker that took the latest job. None if it cannot say."""
        number = next(self._question_numbers)
        with suppress(TimeoutError):
            async with asyncio.timeout(SECONDS_TO_EXPLAIN):
                await self._someone()
                member = max(self.members.values(), key=lambda member: member.seat.last_turn)
                member.link.send(Explain(number, workflow))
                member.questions[number] = asyncio.get_running_loop().create_future()
                return await member.questions[number]
        return None

    def answer(self, member: Member, answer: Explained) -> None:
        if not (question := member.questions.pop(answer.number)).cancelled():
            question.set_result(answer.verdicts)

    async def _someone(self) -> None:
        while not self.members:
            await self._changed.wait()
