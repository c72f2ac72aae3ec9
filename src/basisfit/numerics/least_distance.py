"""The shortest vector that meets linear inequalities.

It is least-distance programming, whose dual is non-negative least squares (Lawson and Hanson 1974,
Solving Least Squares Problems, chapter 23).
"""

from typing import NamedTuple

import numpy as np

from basisfit.numerics import Array

_LEAST_GAP = 1e-24  # The dual's residual sum of squares is 0 where no vector meets them all.
_STEPS_PER_ROW = 30
_SLACK = 1e-7  # Of the vector's length. A larger miss is no rounding error.
_MET = 1e-12  # Of the greatest need.
_FEW_ROWS = 100  # Up to this many, one solve with them all is quicker.


class Shortest(NamedTuple):
    vector: Array
    active: Array  # The rows that hold it in place.


def shortest(normals: Array, needs: Array, *, polish: bool = True) -> Shortest | None:
    """The least |z| with normals @ z >= needs, for rows of unit length; None if there is none."""
    scale = needs.max(initial=0.0)
    if scale <= 0:
        return Shortest(np.zeros(normals.shape[1]), np.empty(0, np.intp))
    from scipy.optimize import nnls

    dual = np.vstack([normals.T, needs / scale])
    goal = np.zeros(len(dual))
    goal[-1] = 1.0
    multipliers, gap = nnls(dual, goal, maxiter=_STEPS_PER_ROW * max(dual.shape))
    if gap**2 < _LEAST_GAP:
        return None
    active = np.flatnonzero(multipliers)
    vector = multipliers[active] @ normals[active] * (scale / gap**2)
    miss = (needs - normals @ vector).max()
    if polish or miss > _SLACK * scale:  # The dual loses digits where rows are nearly parallel.
        exact = np.linalg.lstsq(normals[active], needs[active])[0]
        if (less := (needs - normals @ exact).max()) < miss:
            vector = exact
            miss = less
    return Shortest(vector, active) if miss <= _SLACK * np.linalg.norm(vector) else None


def shortest_of_many(normals: Array, needs: Array) -> Array:
    """A row for each row of `needs`, NaN where there is none.

    Few inequalities matter to each, so it starts from the worst broken and adds what it then breaks.
    """
    vectors = np.zeros((len(needs), normals.shape[1]))
    taken = np.zeros(needs.shape, bool)
    going = np.arange(len(needs))
    tolerances = _MET * needs.max(axis=1, initial=0.0, keepdims=True)
    while len(going):
        misses = needs[going] - vectors[going] @ normals.T
        broken = (misses > tolerances[going]) & ~taken[going]
        if len(normals) > _FEW_ROWS:  # Neighbours are much alike, so the worst stands for each run.
            around = np.pad(np.where(broken, misses, 0.0), ((0, 0), (1, 1)))
            broken &= (misses >= around[:, :-2]) & (misses >= around[:, 2:])
        else:
            broken |= broken.any(axis=1, keepdims=True)
        taken[going] |= broken
        going = going[broken.any(axis=1)]
        for row in going:
            found = shortest(normals[taken[row]], needs[row, taken[row]], polish=False)
            vectors[row] = found.vector if found else np.nan
    return vectors
