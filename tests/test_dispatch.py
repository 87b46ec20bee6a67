"""The dispatcher and the sizing of a cluster, with no worker behind them."""

from collections import Counter
from itertools import count

import pytest
from hypothesis import given
from hypothesis import strategies as st

from latentloom.engine.jobs.dispatch import Dispatcher, Seat, Ticket
from latentloom.engine.jobs.needs import Needs
from latentloom.engine.jobs.sizing import SECONDS_IDLE_WORKERS_STAY, Sizing


class Desk(Dispatcher):
    """A job's name is a letter for its model, and a number."""

    def __init__(self, *stocks):
        super().__init__()
        self.serials, self.all = count(1), [Seat(stock and frozenset(stock)) for stock in stocks]
        for seat in self.all:
            self.join(seat)

    def submit(self, *jobs, results="", is_front=False):
        for job, serial in zip(jobs, self.serials, strict=False):
            needs = Needs(frozenset(job[0]), frozenset(job[0]), frozenset(results))
            self.add(Ticket(job, -serial if is_front else serial, serial, needs))

    def started(self, *freed):
        for index in freed:
            self.release(self.all[index])
        jobs = {}
        while choice := self.choose():
            self.start(*choice)
            jobs[choice[0].job] = self.all.index(choice[1])
        return jobs


def test_a_job_goes_to_the_free_worker_that_has_its_model_and_then_its_results():
    desk = Desk(None, None, None)
    for job, results in (("a1", "x"), ("b1", "y"), ("b2", "z")):
        desk.submit(job, results=results)
    first = desk.started()
    for job, results, like in (("a2", "", "a1"), ("b3", "zw", "b2"), ("b4", "yw", "b1")):
        desk.submit(job, results=results)
        assert desk.started(0, 1, 2) == {job: first[like]}


def test_a_worker_takes_a_later_job_of_its_model_but_only_so_often():
    desk = Desk(None, None)
    desk.submit("a0", "b0")
    mine = desk.started()["a0"]
    desk.submit("b1", *(f"a{number}" for number in range(1, 9)))
    order = [job for _ in range(6) for job in desk.started(mine)]
    assert order == ["a1", "a2", "a3", "a4", "b1", "a5"]
    desk.submit("c1", is_front=True)
    assert desk.started(mine) == {"c1": mine}


def test_a_job_that_no_worker_can_run_waits_alone():
    desk = Desk("ab", "a")
    desk.submit("c1", "b1", "b2", "a1")
    assert (desk.started(), desk.missing_for("c1"), desk.missing_for("b2")) == ({"b1": 0, "a1": 1}, {"c"}, set())
    desk.restock(desk.all[1], frozenset("c"))
    assert desk.started(1) == {"c1": 1}


def test_promises_are_fair_shares_and_end_with_the_worker():
    desk = Desk(None, None)
    desk.submit("a0", "a1")
    desk.started()
    desk.submit("b0", *(f"a{number}" for number in range(2, 8)))
    assert [ticket.job for ticket in desk.promise(desk.all[0])] == ["a2", "a3", "a4"]
    assert [job for _ in range(5) for job in desk.started(1)] == ["a5", "a6", "a7", "b0"]
    assert desk.started(0) == {"a2": 0}
    desk.leave(desk.all[0])
    assert desk.started() == {"a3": 1}


STOCKS = st.lists(st.none() | st.text("abc", min_size=1), min_size=1, max_size=4)
MOVES = st.lists(st.tuples(st.text("abc", max_size=6), st.integers(0, 3), st.booleans()), max_size=40)


@given(STOCKS, MOVES)
def test_each_job_starts_once_where_it_can_and_no_worker_rests_needlessly(stocks, moves):
    desk, numbers, submitted, started = Desk(*stocks), count(), [], []
    for models, index, looks_ahead in moves:
        submitted += (new := [f"{model}{next(numbers)}" for model in models])
        desk.submit(*new)
        seat = desk.all[index % len(stocks)]
        if looks_ahead and seat not in desk.free:
            assert len(desk.promise(seat)) <= 7
        for job, place in desk.started(index % len(stocks)).items():
            assert job[0] in (stocks[place] or "abc")
            started.append(job)
        assert not any(seat.can_take(ticket) for seat in desk.free for ticket in desk.queue)
    assert Counter(started + [ticket.job for ticket in desk.queue]) == Counter(submitted)
    assert stocks != [None] or started == submitted[: len(started)]


@given(st.integers(1, 4), MOVES)
def test_no_job_is_overtaken_more_than_the_limit(workers, moves):
    desk, numbers, order = Desk(*[None] * workers), count(), []
    for models, index, _ in moves:
        desk.submit(*(f"{model}{next(numbers)}" for model in models))
        order += [int(job[1:]) for job in desk.started(index % workers)]
    for place, number in enumerate(order):
        assert sum(other > number for other in order[:place]) <= 4 * (workers - 1)


@pytest.mark.parametrize(
    ("machines", "device", "workers", "share", "room"),
    [
        ([{}, {"CPU": 8}, {"CPU": 16}], "auto", None, {"CPU": 8}, 3),
        ([{"CPU": 8}, {"CPU": 8}], "auto", 5, {"CPU": 2}, 8),
        ([{"CPU": 4}, {"CPU": 32, "GPU": 4}, {"CPU": 12, "GPU": 2}], "auto", None, {"GPU": 1, "CPU": 6}, 6),
        ([{"CPU": 2, "GPU": 4}], "auto", None, {"GPU": 1}, 4),
        ([{"CPU": 2, "GPU": 4}], "cpu", None, {"CPU": 2}, 1),
        ([{"CPU": 4}], "cuda", None, {"GPU": 1, "CPU": 1}, 0),
    ],
)
def test_a_worker_asks_for_a_gpu_or_its_part_of_the_cores(machines, device, workers, share, room):
    (sizing := Sizing(device, workers)).workers(0, machines, 0, 0)
    assert (sizing.share, sizing.room) == (share, room)


def test_the_share_holds_until_gpus_come_and_then_for_good():
    sizing, shares = Sizing("auto", None), []
    for machines in ([], [{"CPU": 4}], [{"CPU": 4}, {"CPU": 2}], [{"CPU": 4}, {"CPU": 1, "GPU": 1}], [{"CPU": 4}]):
        sizing.workers(0, machines, 0, 0)
        shares.append(sizing.share)
    assert shares == [{"CPU": 1}, {"CPU": 4}, {"CPU": 4}, {"GPU": 1, "CPU": 1}, {"GPU": 1, "CPU": 1}]


def test_workers_fill_the_cluster_outgrow_it_under_load_and_leave_when_idle():
    workers, four, later = Sizing("cpu", None).workers, [{"CPU": 1}] * 4, SECONDS_IDLE_WORKERS_STAY + 10
    assert [workers(0, [], 0, 0), workers(1, [], 0, 5), workers(2, four, 0, 0)] == [0, 1, 4]
    assert [workers(3, four, 4, 1), workers(4, four, 4, 99), workers(5, four, 2, 0)] == [5, 8, 4]
    assert [workers(later, four, 2, 0), workers(2 * later, four, 0, 0)] == [2, 1]
    assert Sizing("cpu", 3).workers(0, four, 0, 99) == 3
