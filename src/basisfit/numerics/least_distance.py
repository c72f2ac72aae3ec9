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
