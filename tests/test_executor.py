import os
import weakref

import numpy as np
import pytest
from helpers import api
from hypothesis import given
from hypothesis import strategies as st
from toys import Bench, Vector

from latentloom import Cancelled, NodeFailed
from latentloom.engine import cache
from latentloom.engine.node import node


def diamond(value=1, gain=1.0):
    return api(
        a=("Start", {"value": value}),
        b=("Start", {"value": 9}),
        mix=("Mix", {"left": ["a", 0], "right": ["b", 0], "gain": gain}),
        unused=("Mix", {"left": ["mix", 0], "right": ["mix", 0]}),
        show=("Show", {"vector": ["mix", 0]}),
    )


def through(kind):
    return api(a=("Start", {"value": 1}), b=(kind, {"vector": ["a", 0]}), show=("Show", {"vector": ["b", 0]}))


@pytest.fixture
def everything_goes_to_disk(monkeypatch):
    monkeypatch.setattr(cache, "SECONDS_PER_ENTRY", -1)


def test_only_what_changed_runs(tmp_path):
    bench = Bench(tmp_path)
    assert bench.run(diamond()) == ["a", "b", "mix", "show"]
    assert bench.run(diamond(gain=2)) == ["mix", "show"]
    assert bench.run(diamond(value=2)) == ["a", "mix", "show"]
    assert bench.run(diamond()) == ["show"]


def test_fleeting_results_outlast_an_edit_a_repeat_and_an_undo(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "FLEETING_BYTES", 0)
    monkeypatch.setattr(cache, "FLEETING_BYTES_PER_SECOND", 0)
    bench = Bench(tmp_path, disk=0)
    bench.run(diamond())
    assert bench.run(diamond(gain=2)) == ["mix", "show"]
    assert bench.run(diamond(gain=2)) == bench.run(diamond()) == ["show"]
    assert bench.run(diamond(gain=3)) == ["mix", "show"]
    assert bench.run(diamond(gain=2)) == ["mix", "show"]


def test_keys_ignore_ids_titles_and_spelling(tmp_path):
    bench = Bench(tmp_path)
    bench.run(diamond())
    renamed = api(
        x=("Start", {"value": "1"}),
        y=("Start", {"value": 9.0}),
        z=("Mix", {"right": ["y", 0], "left": ["x", 0]}),
        show=("Show", {"vector": ["z", 0]}),
    )
    renamed["z"]["_meta"] = {"title": "another"}
    assert bench.run(renamed) == ["show"]


def test_twins_run_once(tmp_path):
    assert Bench(tmp_path, memory=0).run(diamond(value=9)) == ["a", "mix", "show"]


def test_a_hit_on_disk_needs_nothing_upstream(tmp_path, everything_goes_to_disk):
    first, second = Bench(tmp_path), Bench(tmp_path)
    first.run(diamond())
    assert len(second.plan(diamond()).hits) == 1
    assert second.run(diamond()) == ["show"]
    assert second.shown == first.shown


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-1], lambda data: data[:-9] + b"x" + data[-8:]]
)
def test_damaged_entries_are_computed_again(tmp_path, everything_goes_to_disk, damage):
    Bench(tmp_path).run(diamond())
    for path in (tmp_path / "cache").iterdir():
        path.write_bytes(damage(path.read_bytes()))
    assert Bench(tmp_path).run(diamond()) == ["a", "b", "mix", "show"]
    assert Bench(tmp_path).run(diamond()) == ["show"]


def test_a_file_replaced_with_the_same_size_and_time_is_a_miss(tmp_path):
    bench, file = Bench(tmp_path), tmp_path / "input" / "bytes"
    workflow = api(read=("Read", {"file": "bytes"}), show=("Show", {"vector": ["read", 0]}))
    file.parent.mkdir()
    for content in (b"\1", b"\2"):
        (new := tmp_path / "new").write_bytes(content)
        os.utime(new, (1000, 1000))
        new.replace(file)
        assert bench.run(workflow) == ["read", "show"]
        assert bench.run(workflow) == ["show"]
        assert bench.shown == [list(content)]


def test_a_file_replaced_in_mid_run_poisons_no_key(tmp_path):
    bench, file = Bench(tmp_path), tmp_path / "input" / "bytes"
    workflow = api(read=("Read", {"file": "bytes"}), show=("Show", {"vector": ["read", 0]}))
    file.parent.mkdir()
    file.write_bytes(b"\1")
    plan = bench.plan(workflow)
    file.write_bytes(b"\2")
    bench.executor.start(plan)()
    file.write_bytes(b"\1")
    bench.run(workflow)
    assert bench.shown == [[1]]


@pytest.mark.parametrize(
    "vandalise",
    [lambda v: v.values.fill(7), lambda v: v.values.setflags(write=True), lambda v: setattr(v, "values", None)],
)
def test_no_node_can_alter_a_cached_value(tmp_path, vandalise):
    @node("Vandal", category="toy")
    def vandal(vector: Vector) -> Vector:
        vandalise(vector)
        return vector

    with pytest.raises(NodeFailed, match=r"node b \(Vandal\)"):
        Bench(tmp_path, extra=[vandal]).run(through("Vandal"))


def test_nan_is_an_error_that_names_the_node(tmp_path):
    @node("Spoil", category="toy")
    def spoil(vector: Vector) -> Vector:
        return Vector(vector.values * np.nan)

    with pytest.raises(NodeFailed, match=r"node b \(Spoil\).*NaN"):
        Bench(tmp_path, extra=[spoil]).run(through("Spoil"))


def test_values_go_after_their_last_use(tmp_path):
    seen, most_alive = [], []

    @node("Pass", category="toy")
    def pass_on(vector: Vector) -> Vector:
        seen.append(weakref.ref(vector))
        most_alive.append(sum(reference() is not None for reference in seen))
        return Vector(vector.values + 1)

    chain = {f"n{i}": ("Pass", {"vector": [f"n{i - 1}", 0]}) for i in range(1, 20)}
    Bench(tmp_path, memory=0, extra=[pass_on]).run(
        api(n0=("Start", {}), **chain, show=("Show", {"vector": ["n19", 0]}))
    )
    assert max(most_alive) == 1


def test_a_chain_deeper_than_the_stack_runs(tmp_path):
    chain = {f"n{i}": ("Mix", {"left": [f"n{i - 1}", 0], "right": [f"n{i - 1}", 0]}) for i in range(1, 5000)}
    assert len(Bench(tmp_path).run(api(n0=("Start", {}), **chain, show=("Show", {"vector": ["n4999", 0]})))) == 5001


def test_a_cancelled_run_keeps_what_it_finished(tmp_path):
    bench, answers = Bench(tmp_path), iter([False, False, True])
    with pytest.raises(Cancelled):
        bench.run(diamond(), is_cancelled=lambda: next(answers))
    assert bench.run(diamond()) == ["mix", "show"]


@st.composite
def graphs(draw):
    nodes = {f"n{i}": ("Start", {"value": draw(st.integers(0, 2))}) for i in range(2)}
    for index in range(2, draw(st.integers(3, 7))):
        left, right = ([draw(st.sampled_from(list(nodes))), 0] for _ in range(2))
        nodes[f"n{index}"] = ("Mix", {"left": left, "right": right, "gain": draw(st.sampled_from([1, 2]))})
    shows = draw(st.lists(st.sampled_from(list(nodes)), min_size=1, max_size=3))
    return api(**nodes, **{f"show{i}": ("Show", {"vector": [name, 0]}) for i, name in enumerate(shows)})


@given(
    st.lists(graphs(), min_size=2, max_size=6),
    st.sampled_from([0, 1000, 10**6]),
    st.sampled_from([0, 900, 10**6]),
    st.sampled_from([0, 10**6]),
)
def test_a_cached_run_equals_an_uncached_one(tmp_path_factory, workflows, memory, disk, fleeting_bytes):
    folder = tmp_path_factory.mktemp("bench")
    cached, uncached = Bench(folder / "cached", memory, disk), Bench(folder / "uncached", 0, 0)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cache, "SECONDS_PER_ENTRY", -1)
        patch.setattr(cache, "FLEETING_BYTES", fleeting_bytes)
        patch.setattr(cache, "FLEETING_BYTES_PER_SECOND", 0)
        for workflow in workflows:
            cached.run(workflow)
            uncached.run(workflow)
            assert cached.shown == uncached.shown
            assert cached.executor.cache.memory.used <= memory
            assert sum(entry.size for entry in cached.executor.cache.disk.entries()) <= disk
