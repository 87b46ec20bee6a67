"""What each worker on a cluster asks for, and how many to ask for."""

from collections import deque
from collections.abc import Mapping, Sequence

SECONDS_IDLE_WORKERS_STAY = 600.0

Resources = Mapping[str, float]  # of a machine, as Ray counts them
Share = Mapping[str, int]


def room_in(machines: Sequence[Resources], share: Share) -> int:
    return sum(min(int(machine.get(kind, 0) // amount) for kind, amount in share.items()) for machine in machines)


def share_for(machines: Sequence[Resources], device: str, workers: int | None) -> Share:
    """A GPU and its part of the cores; or else the smallest machine's cores, or fewer so that `workers` fit."""
    if device.startswith("cuda"):
        with_gpus = [machine for machine in machines if machine.get("GPU")]
        cores = min((int(machine.get("CPU", 0) // machine["GPU"]) for machine in with_gpus), default=1)
        return {"GPU": 1, "CPU": cores} if cores else {"GPU": 1}
    most = min((int(machine["CPU"]) for machine in machines if machine.get("CPU", 0) >= 1), default=1)
    return {"CPU": next((n for n in range(most, 1, -1) if room_in(machines, {"CPU": n}) >= (workers or 1)), 1)}


class Sizing:
    """Asking for more than fits is what makes Ray's autoscaler add machines, and for less what lets it remove them."""

    def __init__(self, device: str, limit: int | None) -> None:
        self._device, self._limit = device, limit
        self.share, self.room = share_for([], device, limit), 0
        self._peaks: deque[tuple[float, int]] = deque()  # times and numbers, the numbers falling

    def workers(self, now: float, machines: Sequence[Resources], running: int, waiting: int) -> int:
        if self._device == "auto" and any(machine.get("GPU") for machine in machines):
            self._device, self.room = "cuda", 0  # for good: without them, jobs wait, and do not crawl on a CPU
        if not (self.room and room_in(machines, self.share)):  # else it stays, since threads decide the last bits
            self.share = share_for(machines, self._device, self._limit)
        room = room_in(machines, self.share)
        # Only a worker can say which models a machine has, so a new machine or a waiting job fills them all.
        needed = room if waiting or room > self.room else running
        self.room = room
        while self._peaks and self._peaks[-1][1] <= needed:
            self._peaks.pop()
        self._peaks.append((now, needed))
        while self._peaks[0][0] < now - SECONDS_IDLE_WORKERS_STAY:
            self._peaks.popleft()
        wanted = max(min(room, max(1, self._peaks[0][1])), min(running + waiting, max(1, 2 * room)))
        return min(wanted, self._limit or wanted)
