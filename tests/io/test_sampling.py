"""The sample that methods start from."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from basisfit.io.rows import Labels, Rows
from basisfit.io.sampling import sample_of

COUNT = 1000
POSITIONS = np.arange(float(COUNT))
ROWS = Rows(
    [POSITIONS[:, None]], [2 * POSITIONS[:, None]], POSITIONS + 1, Labels(("x",), ("y",)), COUNT
).with_side({"t": 3 * POSITIONS})


class Batches:
    def __init__(self, size):
        starts = range(0, COUNT, size)
        cut = (ROWS.taken(np.arange(start, min(start + size, COUNT))) for start in starts)
        self.parts = [replace(rows, batch=number) for number, rows in enumerate(cut)]

    def fold(self, work, merge):
        result = work(self.parts[0])
        for rows in self.parts[1:]:
            result = merge(result, work(rows))
        return result


@pytest.mark.parametrize("size", [3, 170, 999])
def test_it_does_not_depend_on_the_batches(size):
    assert_array_equal(sample_of(Batches(size), 50).x[0], sample_of(ROWS, 50).x[0])


def test_it_has_one_whole_row_from_each_stretch():
    sample = sample_of(Batches(170), 50)
    positions = sample.x[0][:, 0]
    assert_array_equal(positions // 20, np.arange(50))
    assert_array_equal(sample.y[0][:, 0], 2 * positions)
    assert_array_equal(sample.weights, positions + 1)
    assert_array_equal(sample.side["t"], 3 * positions)


def test_a_short_source_is_taken_whole():
    assert_array_equal(sample_of(Batches(170), COUNT).x[0][:, 0], POSITIONS)
