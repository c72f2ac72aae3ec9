"""Any split and order of the rows gives the in-memory answer."""

import copy
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import basisfit as bf


@settings(max_examples=25)
@given(
    st.integers(0, 2**32),
    st.sampled_from(
        [
            bf.Linear(),
            bf.Polynomial(9),
            bf.Polynomial(3),
            bf.Gaussian(8, domain=(1.7e9, 1.7e9 + 1e5)),
        ]
    ),
    st.sampled_from(["shuffled", "sorted", "growing"]),
    st.booleans(),
)
def test_any_split(seed, basis, order, intercept):
    rng = np.random.default_rng(seed)
    t = np.geomspace(1e-9, 1, 250_000) if order == "growing" else rng.uniform(size=250_000)
    t = np.sort(t) if order == "sorted" else t
    x, y, weights = (
        1.7e9 + 1e5 * t,
        np.sin(5 * t) + 1e-3 * rng.normal(size=len(t)),
        rng.uniform(size=len(t)),
    )
    cuts = np.sort([0, 0, 1, 2, *rng.integers(0, len(t), 12), len(t)])
    streams = [bf.Accumulator(basis, intercept=intercept) for _ in range(3)]
    for start, stop in pairwise(cuts):
        streams[rng.integers(3)].update(x[start:stop], y[start:stop], weights[start:stop])
    merged = streams[0].merge(streams[1]).merge(streams[2]).solve()
    whole = bf.fit(x, y, basis, intercept=intercept, weights=weights)
    assert merged.n == whole.n == sum(stream.n for stream in streams)
    assert_allclose(merged.predict(x[::999]), whole.predict(x[::999]), atol=1e-11)
    assert_allclose(
        [merged.rss, merged.r2, merged.aic], [whole.rss, whole.r2, whole.aic], rtol=1e-11
    )
    assert_allclose(merged.stderr, whole.stderr, rtol=1e-9)


def test_a_refused_chunk_changes_nothing():
    stream = bf.Accumulator(bf.Polynomial(2))
    with pytest.raises(bf.BasisfitError, match="inf"):
        stream.update([[1, np.inf]], [1])
    stream.update([0, 1, 2], [1, 2, 5])
    for x, y in [
        ([3, np.inf], [1, 1]),
        ([[1, 2]], [1]),
        ([1], [[1, 2]]),
        (np.full(200_000, np.inf), np.ones(200_000)),
    ]:
        with pytest.raises(bf.BasisfitError):
            stream.update(x, y)
    assert stream.solve().coef.tolist() == [1, 0, 1]


def test_a_reused_buffer_is_copied():
    stream, buffer = bf.Accumulator(), np.empty(1)
    for buffer[0] in range(4):
        stream.update(buffer, 2 * buffer)
    assert stream.solve().coef.tolist() == [0, 2]


def test_merge_leaves_both_as_they_were():
    first, second = bf.Accumulator().update([0, 1], [0, 1]), bf.Accumulator().update([2], [5])
    assert first.merge(second).update([3], [3]).n == 4
    assert (first.n, second.n, bf.Accumulator().merge(first).n) == (2, 1, 2)


@pytest.mark.parametrize(
    ("message", "call"),
    [
        ("domain=", lambda: bf.Accumulator(bf.Gaussian(3)).update([1, 2], [1, 2])),
        ("fit.basis", lambda: bf.Accumulator(bf.Gaussian(3)).update([[1, 2]], [1])),
        ("no rows yet", lambda: bf.Accumulator().update([], []).solve()),
        ("different bases", lambda: bf.Accumulator().merge(bf.Accumulator(bf.Polynomial(2)))),
        (
            "different inputs",
            lambda: (
                bf.Accumulator()
                .update({"a": [1]}, [1])
                .merge(bf.Accumulator().update({"b": [1]}, [1]))
            ),
        ),
        ("y_std", lambda: bf.Accumulator().update([1], [1]).update([2], [2], y_std=1)),
    ],
)
def test_refusals(message, call):
    with pytest.raises(bf.BasisfitError, match=message):
        call()


def test_a_copy_goes_its_own_way():
    stream = bf.Accumulator().update([0, 1, 2], [1, 3, 5])
    assert copy.copy(stream).update([3], [0]).n == 4
    assert_allclose(stream.solve().coef, [1, 2])
