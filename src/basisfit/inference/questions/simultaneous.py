"""The critical value of a band that covers the curve at every row at once.

It is a quantile of the largest |t| over the rows (Ruppert, Wand and Carroll 2003). Only the error's
direction is simulated, with a fixed seed. Its length has an F distribution, which is integrated exactly.
"""

import numpy as np

from basisfit.inference.anova import f_p_value
from basisfit.inference.fitted import FittedModel
from basisfit.inference.prediction.predictive import critical_value
from basisfit.io.rows import spread_out, surely_finite
from basisfit.numerics import Array
from basisfit.numerics.linalg import norms

_DIRECTIONS = 4000
# Of more, so many stand for all: the errors of rows between them are nearly theirs.
_MOST_ROWS = 1000
_QUANTILES = 200  # Of the directions' largest cosines.


def simultaneous_critical(fitted: FittedModel, x: Array, level: float) -> Array:
    """For each target."""
    if not surely_finite(x):
        x = x[np.isfinite(x).all(axis=1)]
    if len(x) > _MOST_ROWS:
        ends = [place for column in x.T for place in (column.argmin(), column.argmax())]
        x = np.vstack([x[spread_out(len(x), _MOST_ROWS)], x[ends]])
    columns = fitted.summary.design.columns(x)
    covariance = fitted.solution.covariance
    dofs = np.broadcast_to(fitted.test_dof, len(fitted.summary.offset))
    shared = covariance.gains is None
    found = [
        _critical(columns @ covariance.full_root(k), level, dofs[k])
        for k in range(1 if shared else len(dofs))
    ]
    return np.array(found)


def _critical(loadings: Array, level: float, dof: float) -> float:
    from scipy.optimize import brentq

    lengths = norms(loadings, 1)
    units = loadings[lengths > 0] / lengths[lengths > 0, None]
    pointwise = float(critical_value(level, dof))
    if units.shape[1] > len(units):
        units = np.linalg.qr(units.T).R.T
    rank = units.shape[1]
    if rank < 2 or np.isnan(pointwise):
        return pointwise
    directions = np.random.default_rng(0).standard_normal((rank, _DIRECTIONS))
    directions /= norms(directions, 0)
    products = units.astype(np.float32) @ directions.astype(np.float32)  # Ample for a simulation.
    cosines = np.abs(products, out=products).max(axis=0)
    cosines = np.sort(cosines).reshape(_QUANTILES, -1).mean(axis=1, dtype=np.float64)

    def excess(critical: float) -> float:
        return float(f_p_value(np.square(critical / cosines) / rank, rank, dof).mean()) - (
            1 - level
        )

    bonferroni = float(critical_value(1 - (1 - level) / len(units), dof))
    if excess(pointwise) <= 0 or excess(bonferroni) >= 0:
        return pointwise if excess(pointwise) <= 0 else bonferroni
    return float(brentq(excess, pointwise, bonferroni, xtol=1e-6))
