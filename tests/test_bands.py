"""Work in bands gives NumPy's own results."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from latentloom.engine import bands, values

VIEWS = [np.asarray, np.flip, lambda a: np.flip(a, 2), lambda a: np.rot90(a, 1, (1, 2)), lambda a: a[..., :1]]
SHAPES = st.tuples(st.integers(1, 9), st.integers(1, 9), st.integers(1, 9), st.sampled_from([1, 3, 4]))


@pytest.fixture(autouse=True, scope="module")
def small_bands():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(bands, "BYTES_PER_BAND", 100)
        yield


@given(SHAPES, st.sampled_from(VIEWS), st.integers(-1, 2), st.sampled_from(["f4", "f8"]))
def test_copying_and_joining(shape, view, axis, kind):
    first, second = (view(np.random.default_rng(seed).random(shape, one)) for seed, one in enumerate(["f4", kind]))
    assert np.array_equal(copy := bands.copied(first), first) and copy.flags.c_contiguous
    assert np.array_equal(bands.joined([first, second], axis), np.concatenate([first, second], axis))


@given(SHAPES, st.data())
def test_a_nan_is_found_in_any_band(shape, data):
    array = np.zeros(shape, np.float32)
    array.flat[data.draw(st.integers(0, array.size - 1))] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        values.freeze(array)
