import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from latentloom.engine import values
from latentloom.engine.cache import Cache, DiskTier
from latentloom.engine.keys import digest


@dataclass(frozen=True)
class Box:
    content: object
    inner: "Box | None" = None


def spelt_out(value):
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tobytes(), value.flags.c_contiguous, value.flags.writeable
    if isinstance(value, Box):
        return "box", spelt_out(value.content)
    return [*map(spelt_out, value)] if isinstance(value, tuple) else (type(value), repr(value))


ARRAYS = st.sampled_from(["f2", "f4", "f8", "u1", "i8", "?"]).flatmap(
    lambda kind: arrays.arrays(
        kind, arrays.array_shapes(min_dims=0, min_side=0), elements={"allow_nan": False, "allow_infinity": False}
    ).map(np.transpose)
)
LEAVES = ARRAYS | st.integers() | st.floats(allow_nan=False) | st.text() | st.none() | st.just(Path("a/b"))


@given(st.recursive(LEAVES, lambda inner: st.lists(inner, max_size=3) | st.builds(Box, inner), max_leaves=6))
def test_values_come_back_bit_for_bit(value):
    frozen = values.freeze((value,))
    assert spelt_out(values.decode(values.encode(frozen), Box)) == spelt_out(frozen)


def test_an_entry_builds_only_classes_that_the_node_names(tmp_path):
    Cache(tmp_path, 0, 10**6).put(digest(1), (Box(1),), seconds=9)
    assert Cache(tmp_path, 0, 10**6).get(digest(1), Box) == (Box(1),)
    assert Cache(tmp_path, 0, 10**6).get(digest(1), int) is None


@pytest.mark.parametrize("value", [{"a": 1}, object(), np.array(["text"])])
def test_values_that_cannot_be_frozen_are_refused(value):
    with pytest.raises(ValueError, match="it returned"):
        values.freeze(value)


def test_only_what_costs_much_more_to_compute_is_stored(tmp_path):
    cache, large = Cache(tmp_path, 0, 10**9), values.freeze((np.zeros(10**7, np.uint8),))
    cache.put(digest("cheap"), large, seconds=0.2)  # writing it would add half as much again
    cache.put(digest("dear"), large, seconds=5)
    assert [Path(entry.path).name for entry in cache.disk.entries()] == [digest("dear")]


def test_only_what_is_both_large_and_quick_is_fleeting(tmp_path):
    cache = Cache(tmp_path, 10**9, 0)
    photo, thumbnail = ((np.empty((side, side, 3), np.float32),) for side in (2048, 1024))
    made = {"flipped": (photo, 0.05), "edges": (photo, 0.6), "small": (thumbnail, 0.001)}
    cache.memory.turn_to(set(made))
    for key, (result, seconds) in made.items():
        cache.put(key, result, seconds)
    cache.memory.turn_to({"another"})
    assert all(key in cache.memory for key in made)
    cache.memory.turn_to({"a third"})
    assert [key for key in made if key in cache.memory] == ["edges", "small"]
    assert cache.memory.used == values.size_of(photo) + values.size_of(thumbnail)


def test_the_least_recently_used_entry_goes_first(tmp_path):
    disk = DiskTier(tmp_path, 3500)
    for age, name in enumerate("abc"):
        disk.put(digest(name), bytes(1000))
        os.utime(tmp_path / digest(name), (age, age))
    disk.get(digest("a"))
    disk.put(digest("d"), bytes(1000))
    assert [name for name in "abcd" if disk.get(digest(name))] == ["a", "c", "d"]


def test_clearing_spares_other_files(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    disk = DiskTier(tmp_path, 1000)
    disk.put(digest(1), b"data")
    disk.clear()
    assert os.listdir(tmp_path) == ["notes.txt"]  # noqa: PTH208


def test_a_disk_that_refuses_writes_fails_no_run(tmp_path, caplog):
    (tmp_path / "cache").write_text("a file in the folder's place")
    DiskTier(tmp_path / "cache", 1000).put(digest(1), b"data")
    assert "not cached" in caplog.text


def hammer(folder):
    disk, hits = DiskTier(folder, 100_000), 0
    for turn in range(600):
        disk.put(digest(turn % 20), bytes([turn % 20]) * 10_000)
        if data := disk.get(digest((turn - 1) % 20)):
            assert data == bytes([(turn - 1) % 20]) * 10_000
            hits += 1
    return hits


def test_two_processes_share_a_folder(tmp_path):
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        assert min(pool.map(hammer, [tmp_path] * 2)) > 0


@given(ARRAYS, st.data())
def test_any_view_freezes_to_its_own_numbers(array, data):
    view = array[data.draw(arrays.basic_indices(array.shape))] if array.ndim else array
    for one in (view, np.transpose(view)):
        assert np.array_equal(values.freeze(one), one)
