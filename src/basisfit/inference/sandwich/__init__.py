"""Sandwich covariances, in one blocked pass.

The rows are taken in components whose bread is the identity, so only the meat is summed. A penalised
fit keeps the prior's share of its covariance, which stands for the bias of shrinking.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from basisfit.checks import AUTO, one_of, whole_number
from basisfit.errors import BasisfitError, counted, listing, warn
from basisfit.inference.fitted import FittedModel
from basisfit.inference.same_rows import check_same_rows
from basisfit.inference.sandwich.components import Components, components_of, with_roots
from basisfit.inference.sandwich.effect_clusters import counted_as_in_fixest
from basisfit.inference.sandwich.m_scores import of_m_estimate
from basisfit.inference.sandwich.meat import ClusterMeat, LagMeat, RowMeat
from basisfit.inference.sandwich.scores import RowScores
from basisfit.io.rows import Source
from basisfit.io.spool import in_order_of, sorted_rows
from basisfit.numerics import Array
from basisfit.numerics.linalg import cholesky, norms, root_times
from basisfit.numerics.threads import serial_blas
from basisfit.solve.data import usable
from basisfit.solve.solution import Sandwich, Solution
from basisfit.solve.unpenalised.least_squares import least_squares
from basisfit.summary.summarise import summarise
from basisfit.summary.summary import merge

Lags: TypeAlias = int | Literal["auto"]

MAX_LAGS = 2000
_LEVERAGE_POWERS = {"HC0": 0.0, "HC1": 0.0, "HC2": 0.5, "HC3": 1.0}
_SINGULAR = 1e-12  # An eigenvalue of the meat, in units of the noise's variance.
_UNSHRUNK = 1 - 1e-6  # The length of a direction that no penalty touches.
_BARTLETT_CONSTANT = 1.1447  # Of the bandwidth of least squared error.
_MOST_RHO = 0.97  # Nearer to 1, that bandwidth has no bound.


class _Estimate(NamedTuple):
    """A meat for each target, with its small-sample factor."""

    matrices: list[Array]
    name: str
    dof: int


def with_sandwich(
    fitted: FittedModel,
    source: Source,
    *,
    kind: str | None = None,
    lags: Lags | None = None,
    ways: int = 0,
) -> FittedModel:
    """From the fit's own rows, whose first `ways` groupings are clusters."""
    fitted.refuse_quantile("robust or cluster", "its own errors, which allow for uneven noise")
    fitted.refuse_lasso("robust or cluster")
    fitted.refuse_effects("robust or cluster", "fixed effects (y ~ x | g)", unless_fixed=True)
    if lags is not None:
        fitted.refuse_effects("lags", "cluster")
    effects = fitted.solution.effects
    if effects and not (effects.is_exact or ways) and _LEVERAGE_POWERS.get(kind or "HC3"):
        raise BasisfitError(
            f"{kind or 'HC3'} needs each row's leverage, which is only approximate for several "
            'factors of this many levels. Use kind="HC1", or cluster.'
        )
    with np.errstate(all="ignore"), serial_blas():
        if fitted.noise.correlation:
            fitted = _as_independent(fitted, source)
        return replace(fitted, solution=_robust(fitted, source, kind, lags, ways))


def _as_independent(fitted: FittedModel, source: Source) -> FittedModel:
    """A sandwich takes the place of a model of the correlation, so the curve is least squares again."""
    if fitted.solution.penalties or fitted.solution.constraints:
        raise BasisfitError(
            "This fit's errors allow for AR(1) noise already, and robust errors cannot be combined "
            'with that. Fit with noise="constant" to have them.'
        )
    summary = usable(source.fold(partial(summarise, model=fitted.model), merge))
    check_same_rows(fitted.solution, summary.tally, None)
    solution = replace(least_squares(summary), known_variance=fitted.solution.known_variance)
    reason = "robust errors took the place of AR(1) noise, so the curve is that of least squares"
    noise = replace(fitted.noise, correlation=None, dof=None, reasons=(reason,))
    return replace(fitted, solution=solution, noise=noise)


def _robust(
    fitted: FittedModel, source: Source, kind: str | None, lags: Lags | None, ways: int
) -> Solution:
    solution = fitted.solution
    if solution.sandwich is not None:
        raise BasisfitError("This fit has robust errors already. Start from the fit without them.")
    if (kind is not None) + (lags is not None) + bool(ways) > 1:
        raise BasisfitError("kind, cluster and lags each choose a covariance. Give one.")
    counted_as = solution.without_rows()
    if solution.effects is not None and ways:
        counted_as, source = counted_as_in_fixest(counted_as, source, ways)
    scores = RowScores(counted_as, components_of(solution), source)
    bread = None
    if fitted.m_loss is not None:
        scores, bread = of_m_estimate(scores, fitted.m_loss)
    if ways:
        estimate = _clustered(scores, ways)
    elif lags is not None:
        estimate = _serial(scores, _checked_lags(lags), fitted.reader.dates)
    else:
        estimate = _heteroskedastic(scores, "HC3" if kind is None else kind)
    variance = np.where(fitted.noise_variance == 0, np.inf, fitted.noise_variance)
    components = scores.components * (len(variance) // len(scores.components))
    matrices = [
        matrix / noise + np.diag(1 - own.kept)
        for matrix, noise, own in zip(estimate.matrices, variance, components, strict=True)
    ]
    if solution.effects is not None:  # The intercept has no score, and takes no part in any result.
        for matrix, own in zip(matrices, components, strict=True):
            intercept = solution.summary.reduced.factor[0] @ own.root
            matrix += np.outer(intercept, intercept)
    unassessed = np.zeros(len(solution.coef), bool)
    hidden = ways > 1 or (ways and solution.penalties)  # Then the matrix need not be singular.
    if (hidden or any(map(_is_singular, matrices))) and np.all(solution.dof > 0):
        # No residual shows the noise along these, so they take the pooled variance.
        blind = [scores.blind(own, ways) for own in scores.components]
        for k, pooled in enumerate(scores.solution.rss / solution.dof / variance):
            root = blind[k % len(blind)]
            matrices[k] += pooled * root @ root.T
            unshrunk = root[:, norms(root, 0) > _UNSHRUNK]
            if ways and unshrunk.size:
                coef_root = components[k].coef_root
                unassessed |= norms(coef_root @ unshrunk, 1) > 1e-6 * norms(coef_root, 1)
    unassessed[: fitted.reported.start] = False
    if bread is not None:
        matrices = [bread @ matrix @ bread for matrix in matrices]
    roots, coef_roots = zip(*map(_roots, components, matrices), strict=True)
    solution = replace(
        solution,
        covariance=with_roots(solution.covariance, list(roots)),
        coef_covariance=with_roots(solution.coef_covariance, list(coef_roots)),
        sandwich=Sandwich(
            estimate.name,
            estimate.dof,
            unassessed if unassessed.any() else None,
            solution.covariance if solution.penalties or solution.constraints else None,
        ),
    )
    if note := unassessed_note(solution):
        warn(note)
    return solution


def _roots(components: Components, matrix: Array) -> tuple[Array, Array]:
    """Of the working coefficients' covariance and the user's, which mostly share their rows."""
    half = _square_root(matrix)
    root = root_times(components.root, half)
    differs = (components.coef_root != components.root).any(axis=1)
    coef_root = root.copy()
    coef_root[differs] = root_times(components.coef_root[differs], half)
    return root, coef_root


def _checked_lags(lags: Lags) -> Lags:
    if not isinstance(lags, str):
        return whole_number("lags", lags, 0, MAX_LAGS)
    if lags != AUTO:
        raise BasisfitError(f'lags is {lags!r}; give a whole number, or "auto".')
    return lags


def _residual_dof(solution: Solution) -> int:
    """Under a penalty, the least of the targets', to the nearest whole number."""
    return round(float(np.min(solution.dof)))


def unassessed_note(solution: Solution) -> str | None:
    if solution.sandwich is None or solution.sandwich.unassessed is None:
        return None
    names = solution.model.names
    shown = listing((names[j] for j in np.flatnonzero(solution.sandwich.unassessed)), 6)
    return (
        f"Clustered errors are NaN for {shown}: each rests on a single cluster, whose own noise "
        "no residual shows. The other errors hold. To test these, cluster by something finer."
    )


def _heteroskedastic(scores: RowScores, kind: str) -> _Estimate:
    one_of("kind", kind, list(_LEVERAGE_POWERS))
    solution = scores.solution
    (totals,) = scores.summed([RowMeat()], _LEVERAGE_POWERS[kind])
    if kind == "HC1":
        totals = _per_dof(solution, totals, solution.summary.tally.n - _singletons(solution))
    return _Estimate(totals, kind, _residual_dof(solution))


def _singletons(solution: Solution) -> int:
    return solution.effects.singletons if solution.effects else 0


def _per_dof(solution: Solution, matrices: list[Array], factor: float) -> list[Array]:
    """Each target's matrix, times the factor over its residual degrees of freedom."""
    dofs = np.broadcast_to(np.maximum(solution.dof, 1), len(matrices))
    return [factor / dof * matrix for matrix, dof in zip(matrices, dofs, strict=True)]


def _serial(scores: RowScores, lags: Lags, dates: Sequence[int]) -> _Estimate:
    solution = scores.solution
    source = scores.source
    time = next((date for date in dates if in_order_of(source, [date])), None)
    if time is None and len(dates) > 1:
        names = listing(source.labels.inputs[date] for date in dates)
        raise BasisfitError(
            f"lags needs the rows' order in time, and they follow none of the dates {names}. "
            "Sort them by the one that orders the noise."
        )
    if time is None and dates:
        time = dates[0]
        source = sorted_rows(source, lambda block, *_: [block.x[:, dates[0]]])[0]
    scores = scores._replace(source=source)
    chosen = " (chosen from the residuals)" if lags == "auto" else ""
    if lags == "auto":
        lags = _best_lags(scores, time)
    meat = LagMeat(lags, time)
    (totals,) = scores.summed([meat])
    periods = totals[0].periods
    name = f"HAC with {lags} lags{chosen}"
    if periods == solution.summary.tally.n:
        return _Estimate(list(map(meat.matrix, totals)), name, _residual_dof(solution))
    if periods < 2 * (lags + 1):
        raise BasisfitError(
            f"The rows have {counted(periods, 'date')}, too few for {counted(lags, 'lag')}. "
            "Give fewer lags, or cluster by the date."
        )
    return _Estimate(list(map(meat.matrix, totals)), f"{name} over {periods:,} dates", periods - 1)


def _best_lags(scores: RowScores, time: int | None) -> int:
    """Andrews's (1991) rule, which takes each component's scores for an AR(1) series."""
    bandwidth = 0.0
    for alone, paired in zip(*scores.summed([LagMeat(0, time), LagMeat(1, time)]), strict=True):
        squares = alone.matrix.diagonal()
        if not (used := squares > 0).any():
            continue
        # With one lag, the diagonal gains the products of neighbours.
        rho = np.clip(paired.matrix.diagonal()[used] / squares[used] - 1, -_MOST_RHO, _MOST_RHO)
        long_run = squares[used] / squares.max() * (1 + rho) / (1 - rho)
        alpha = np.average(np.square(2 * rho / (1 - rho**2)), weights=long_run**2)
        bandwidth = max(bandwidth, _BARTLETT_CONSTANT * (alpha * alone.periods) ** (1 / 3))
    return max(min(int(bandwidth), MAX_LAGS, alone.periods // 2 - 1), 0)


def _clustered(scores: RowScores, ways: int) -> _Estimate:
    """CR1. Two ways add up less their crossing (Cameron, Gelbach and Miller), scaled as in fixest."""
    meats = [ClusterMeat(0)] if ways == 1 else [ClusterMeat(0), ClusterMeat(1), ClusterMeat(0, 1)]
    totals = scores.summed(meats)
    singletons = _singletons(scores.solution)
    counts = [each[0].count - bool(singletons) for each in totals[:ways]]
    count = min(counts)
    if count < 2:
        raise BasisfitError("All the rows are in one cluster. Give at least two.")
    factor = count / (count - 1) * (scores.solution.summary.tally.n - singletons - 1)
    matrices = [
        np.tensordot([1, 1, -1][: len(meats)], list(map(meats[0].matrix, sums)), 1)
        for sums in zip(*totals, strict=True)
    ]
    name = f"CR1 over {' and '.join(f'{each:,}' for each in counts)} clusters"
    return _Estimate(_per_dof(scores.solution, matrices, factor), name, count - 1)


def _is_singular(matrix: Array, least: float = _SINGULAR) -> bool:
    """Whether it has an eigenvalue below `least`."""
    lowered = matrix.copy("F")
    np.fill_diagonal(lowered, matrix.diagonal() - least)
    return bool(np.isfinite(matrix).all()) and cholesky(lowered, overwrite=True) is None


def _square_root(matrix: Array) -> Array:
    if not np.isfinite(matrix).all():
        return np.full(matrix.shape, np.nan)
    if len(matrix) and not _is_singular(matrix, _SINGULAR * matrix.trace()):
        factor = cholesky(matrix.T)
        if factor is not None:
            return factor.T
    values, vectors = np.linalg.eigh(matrix)
    return vectors * np.sqrt(np.where(values > 1e-14 * values.max(initial=0.0), values, 0.0))
