"""Rows that are far off the fit to the others, also where they hide each other.

A fit of high breakdown proposes sets of rows. Each is judged by the F test of leaving it out, with
Bonferroni's allowance for all the sets of its size, unless the inputs alone picked it.
"""

from collections.abc import Iterator
from math import lgamma, log
from typing import NamedTuple

import numpy as np

from basisfit.inference.notes.curves import Bend, flexible_span, unexplained
from basisfit.inference.notes.residuals import FALSE_ALARM, FITTED, WeightedResiduals
from basisfit.numerics import TINY, Array
from basisfit.numerics.linalg import column_squares
from basisfit.numerics.statistics import robust_scale
from basisfit.solve.methods.s_estimate import s_estimate

_CUTOFFS = (2.5, 3.5, 5.0, 10.0, 30.0)  # In standard deviations.
_CLEARLY_OFF = 3.0
_REMOTE = 4.0  # In robust standard deviations of an input.
_MOST_REMOTE = 0.25  # Of the rows.
_REMOTE_ALLOWANCE = log(4)
_MOSTLY = 0.8
_MOST_SEARCHED_COLUMNS = 20
_SUBSETS = 40
_LEAST_SLACK = 1e-8
# Few rows can give only weak evidence against a set. It is still named if it decides the fit.
_SUSPICION = 0.07
_FAR_OFF = 3.5
DECIDING_PULL = 0.5  # Of Cook's distance.
_MOST_DECIDING = 10
_MANY_ROWS = 100  # Among so many, a few outliers hardly add to the variance.
_MANY_SPIKES = 0.25  # Of the outliers.
_SPIKE = 6.0  # In robust standard deviations, from the rows on both sides.


class Outliers(NamedTuple):
    rows: Array  # Their positions, the worst first.
    residuals: Array  # Of all the rows, from the fit to the others.
    remote: bool  # Whether their inputs stand apart too.
    pull: float  # Cook's distance of them all.
    certain: bool


class _Deletion(NamedTuple):
    residuals: Array
    distances: Array  # Of the members from the fit to the others, in its standard errors.
    log_p: float
    pull: float


def find_outliers(rows: WeightedResiduals, hat_root: Array) -> Outliers | None:
    """The hat matrix is `hat_root` times its transpose, and the values are its residuals."""
    count = len(rows.values)
    start = rows.values
    scale = robust_scale(start)
    if hat_root is rows.span and 0 < hat_root.shape[1] <= min(_MOST_SEARCHED_COLUMNS, count / 3):
        _, start, scale = s_estimate(hat_root, start, subsets=_SUBSETS, tolerance=0.05)
    remote = _remote_rows(rows)
    slack = np.maximum(1 - column_squares(hat_root.T), _LEAST_SLACK)
    worst = np.argmax(np.square(rows.values) / slack, keepdims=True)
    best = None
    least = log(_SUSPICION)
    for members, log_sets in _candidates(np.abs(start), scale, worst, remote):
        # The remote rows may include sound ones, so a part of them that stands convicted is better.
        convicted = len(best.rows) if best and best.certain and best.remote else 0
        if log_sets == _REMOTE_ALLOWANCE and convicted > len(members) / 2:
            break
        deletion = _without(members, rows.values, hat_root)
        if deletion is None or (log_p := deletion.log_p + log_sets) >= least:
            continue
        certain = log_p < log(FALSE_ALARM)
        if not (certain or _is_suspect(deletion)):
            continue
        off = members[deletion.distances > _CLEARLY_OFF]
        if len(off):
            least = log_p
            off = off[np.argsort(-np.abs(deletion.residuals[off]), kind="stable")]
            apart = bool(remote[off].mean() > _MOSTLY)
            best = Outliers(off, deletion.residuals, apart, deletion.pull, certain)
    return best


def _is_suspect(deletion: _Deletion) -> bool:
    masking = len(deletion.distances) > 2 and deletion.distances.min() > _FAR_OFF
    return bool(masking and deletion.pull > DECIDING_PULL)


def _candidates(
    sizes: Array, scale: float, worst: Array, remote: Array
) -> Iterator[tuple[Array, float]]:
    """Sets of rows, each with the log of the allowance for its choice."""
    count = len(sizes)
    yield worst, log(1.5 * count)
    seen = {0}
    for cutoff in _CUTOFFS:
        members = np.flatnonzero(sizes > cutoff * scale)
        size = len(members)
        if size not in seen and size < count / 2:
            seen.add(size)
            yield members, log(2) + lgamma(count + 1) - lgamma(size + 1) - lgamma(count - size + 1)
    if 1 < remote.sum() <= _MOST_REMOTE * count:
        yield np.flatnonzero(remote), _REMOTE_ALLOWANCE


def _remote_rows(rows: WeightedResiduals) -> Array:
    remote = np.zeros(len(rows.values), bool)
    for name, values in rows.axes.items():
        distances = np.abs(values - np.median(values))
        if name != FITTED and (scale := robust_scale(distances)):
            remote |= distances > _REMOTE * scale
    return remote


def _without(members: Array, residuals: Array, hat_root: Array) -> _Deletion | None:
    """None where the other rows are too few, or too coarse, to judge these."""
    from scipy.special import fdtrc

    size = len(members)
    edf = float(np.square(hat_root).sum())
    dof = len(residuals) - edf - size
    own = residuals[members]
    left, singular, right = np.linalg.svd(hat_root[members], full_matrices=False)
    slack = 1 - singular**2
    scores = np.where(slack > _LEAST_SLACK, left.T @ own, 0.0)
    shift = singular * scores / np.maximum(slack, _LEAST_SLACK)
    drop = own @ own + (singular * scores) @ shift
    after = residuals + hat_root @ (shift @ right)
    rest = float(np.square(np.delete(after, members)).sum())
    # Where most rows fit exactly, the target is a flag or a count, and the rest are no outliers.
    exact = rest < 1e-20 * drop and size > max(1, len(residuals) / 20)
    if dof < 3 or exact:
        return None
    f = drop / size / max(rest / dof, TINY)
    # Past the range of floats, a bound on the chance still ranks the sets.
    p_value = fdtrc(size, dof, f)
    log_p = log(p_value) if p_value > 0 else -dof / 2 * np.log1p(size * f / dof)
    pull = shift @ shift / max(edf, 1) / ((rest + drop) / (dof + size))
    inflations = 1 + np.square(left) @ np.where(slack > _LEAST_SLACK, singular**2 / slack, 0.0)
    distances = np.abs(after[members]) / np.sqrt(inflations * max(rest / dof, TINY))
    return _Deletion(after, distances, log_p, float(pull))


def in_the_fit(
    weighted: Outliers, plain: Outliers | None, rows: WeightedResiduals, hat_root: Array
) -> Outliers:
    """Outliers that were found under other weights, as they bear on the fit that was made.

    Any of its own that decide it single-handedly matter more.
    """

    def pull(members: Array) -> float:
        deletion = _without(members, rows.values, hat_root)
        return deletion.pull if deletion else 0.0

    if plain and pull(weighted.rows) <= DECIDING_PULL:
        worst = plain.rows[:_MOST_DECIDING]
        deciding = worst[[pull(row) > DECIDING_PULL for row in worst[:, None]]]
        if len(deciding):
            return plain._replace(rows=deciding, pull=max(map(pull, deciding[:, None])))
    return weighted._replace(pull=pull(weighted.rows))


def on_a_curve(outliers: Outliers, rows: WeightedResiduals, bend: Bend) -> bool:
    """Whether further terms fit all the rows about as well as the model fits the rest."""
    assert rows.span is not None
    count, width = rows.span.shape
    span = flexible_span(rows, bend)
    curved = unexplained(span, rows.values)
    axis = rows.axes[bend[0]]
    if count >= _MANY_ROWS and len(bend) == 1 and _are_spikes(outliers.rows, curved, axis):
        return False
    others = np.delete(outliers.residuals, outliers.rows)
    variance = others @ others / (count - width - len(outliers.rows))
    # The rows that a line misses most are often the noisiest too, as their replicates then show.
    variance = max(variance, _pure_error(rows, curved))
    left = curved @ curved / (count - span.shape[1])
    return bool(left < max(2 * variance, 0.02 * np.mean(np.square(rows.values))))


def _are_spikes(members: Array, values: Array, axis: Array) -> bool:
    """Whether many stand far out from both their neighbours along the axis, as no curve's rows do."""
    order = np.argsort(axis, kind="stable")
    steps = np.diff(values[order], prepend=np.nan, append=np.nan)
    heights = np.minimum(np.abs(steps[:-1]), np.abs(steps[1:])) * (steps[:-1] * steps[1:] < 0)
    tied = np.diff(axis[order], prepend=np.nan, append=np.nan) == 0  # Replicates judge each other.
    spikes = order[(heights > _SPIKE * robust_scale(values)) & ~tied[:-1] & ~tied[1:]]
    return bool(np.isin(members, spikes).sum() > max(_MANY_SPIKES * len(members), 1))


def _pure_error(rows: WeightedResiduals, values: Array) -> float:
    """The variance among rows with the same inputs; 0 unless most rows have a replicate."""
    inputs = np.column_stack([*rows.axes.values(), *rows.categories.values()])
    _, codes, counts = np.unique(inputs, axis=0, return_inverse=True, return_counts=True)
    dof = len(values) - len(counts)
    if 2 * dof < len(values):
        return 0.0
    codes = codes.ravel()
    deviations = values - (np.bincount(codes, values) / counts)[codes]
    return float(deviations @ deviations / dof)
