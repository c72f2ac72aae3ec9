"""Sandwich covariances, in one blocked pass.

The rows are taken in components that are orthonormal on the fit's rows, so the bread is the
identity and only the meat is summed.
"""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from basisfit.checks import one_of, whole_number
from basisfit.errors import BasisfitError, counted, listing, warn
from basisfit.inference.fitted import FittedModel
from basisfit.inference.influence import FITTED_EXACTLY
from basisfit.inference.meat import ClusterMeat, LagMeat, Meat, RowMeat
from basisfit.inference.same_rows import check_same_rows
from basisfit.io.rows import Grouping, Rows, Source, Tally
from basisfit.io.spool import in_order_of, sorted_rows
from basisfit.numerics import Array
from basisfit.numerics.linalg import column_squares, gram_of, norms
from basisfit.numerics.threads import in_order, serial_blas, spans
from basisfit.solve.covariance import CovarianceFactor
from basisfit.solve.solution import Sandwich, Solution
from basisfit.summary.products import weighted_rows

MAX_LAGS = 2000
_BLOCK_ENTRIES = 1 << 17
_LEVERAGE_POWERS = {"HC0": 0.0, "HC1": 0.0, "HC2": 0.5, "HC3": 1.0}
_SINGULAR = 1e-12  # An eigenvalue of the meat, in units of the noise's variance.


class _Sums(NamedTuple):
    meats: list[list[Any]]  # For each meat and each target.
    tally: Tally
    rss: Array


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
    lags: int | None = None,
    ways: int = 0,
) -> FittedModel:
    """From the fit's own rows, whose first `ways` groupings are clusters."""
    with np.errstate(all="ignore"), serial_blas():
        return replace(fitted, solution=_robust(fitted, source, kind, lags, ways))


def _robust(
    fitted: FittedModel, source: Source, kind: str | None, lags: int | None, ways: int
) -> Solution:
    solution = fitted.solution
    variance = fitted.noise_variance
    if solution.penalties or solution.sandwich is not None:
        raise BasisfitError(
            "Robust errors replace the classical ones of an unpenalised fit. Start from such a fit."
        )
    if (kind is not None) + (lags is not None) + bool(ways) > 1:
        raise BasisfitError("kind, cluster and lags each choose a covariance. Give one.")
    light = solution.without_rows()
    if ways:
        estimate = _clustered(light, source, ways)
    elif lags is not None:
        estimate = _serial(
            light, source, whole_number("lags", lags, 0, MAX_LAGS), fitted.reader.dates
        )
    else:
        estimate = _heteroskedastic(light, source, "HC3" if kind is None else kind)
    pairs = zip(estimate.matrices, variance, strict=True)
    matrices = [matrix / (noise or np.inf) for matrix, noise in pairs]
    unassessed = None
    if (ways > 1 or any(map(_is_singular, matrices))) and solution.dof > 0:
        # No residual shows the noise along these, so they take the pooled variance.
        blind = _within_one_cluster(light, source, ways) if ways else _of_one_row(light, source)
        pooled = solution.rss / solution.dof / np.where(variance > 0, variance, np.inf)
        matrices = [m + size * blind @ blind.T for m, size in zip(matrices, pooled, strict=True)]
        if ways and blind.size:
            root = solution.coef_covariance.root
            unassessed = norms(root @ blind, 1) > 1e-6 * norms(root, 1)
    halves = list(map(_square_root, matrices))
    spread, coef_covariance = (
        CovarianceFactor.of_targets([CovarianceFactor(each.root @ half) for half in halves])
        for each in (solution.covariance, solution.coef_covariance)
    )
    sandwich = Sandwich(estimate.name, estimate.dof, unassessed)
    solution = replace(
        solution, covariance=spread, coef_covariance=coef_covariance, sandwich=sandwich
    )
    if note := unassessed_note(solution):
        warn(note)
    return solution


def unassessed_note(solution: Solution) -> str | None:
    if solution.sandwich is None or solution.sandwich.unassessed is None:
        return None
    names = solution.summary.design.model.names
    shown = listing((names[j] for j in np.flatnonzero(solution.sandwich.unassessed)), 6)
    return (
        f"Clustered errors are NaN for {shown}: each rests on a single cluster, whose own noise "
        "no residual shows. The other errors hold. To test these, cluster by something finer."
    )


def _heteroskedastic(solution: Solution, source: Source, kind: str) -> _Estimate:
    one_of("kind", kind, list(_LEVERAGE_POWERS))
    (totals,) = _summed(solution, source, [RowMeat()], _LEVERAGE_POWERS[kind])
    factor = solution.summary.tally.n / max(solution.dof, 1) if kind == "HC1" else 1.0
    return _Estimate([factor * total for total in totals], kind, solution.dof)


def _serial(solution: Solution, source: Source, lags: int, dates: Sequence[int]) -> _Estimate:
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
    meat = LagMeat(lags, time)
    (totals,) = _summed(solution, source, [meat])
    periods = totals[0].periods
    name = f"HAC with {lags} lags"
    if periods == solution.summary.tally.n:
        return _Estimate(list(map(meat.matrix, totals)), name, solution.dof)
    if periods < 2 * (lags + 1):
        raise BasisfitError(
            f"The rows have {counted(periods, 'date')}, too few for {counted(lags, 'lag')}. "
            "Give fewer lags, or cluster by the date."
        )
    return _Estimate(list(map(meat.matrix, totals)), f"{name} over {periods:,} dates", periods - 1)


def _clustered(solution: Solution, source: Source, ways: int) -> _Estimate:
    """CR1. Two ways add up less their crossing (Cameron, Gelbach and Miller), scaled as in fixest."""
    meats = [ClusterMeat(0)] if ways == 1 else [ClusterMeat(0), ClusterMeat(1), ClusterMeat(0, 1)]
    totals = _summed(solution, source, meats)
    counts = [each[0].count for each in totals[:ways]]
    count = min(counts)
    if count < 2:
        raise BasisfitError("All the rows are in one cluster. Give at least two.")
    factor = count / (count - 1) * (solution.summary.tally.n - 1) / max(solution.dof, 1)
    matrices = [
        factor * np.tensordot([1, 1, -1][: len(meats)], list(map(meats[0].matrix, sums)), 1)
        for sums in zip(*totals, strict=True)
    ]
    name = f"CR1 over {' and '.join(f'{each:,}' for each in counts)} clusters"
    return _Estimate(matrices, name, count - 1)


def _summed(
    solution: Solution, source: Source, meats: Sequence[Meat[Any]], leverage_power: float = 0.0
) -> list[list[Any]]:
    work = partial(_of_rows, solution, meats, leverage_power)
    totals, tally, rss = source.fold(work, partial(_added, [meat.merge for meat in meats]))
    check_same_rows(solution, tally, rss)
    return totals


def _added(merges: list[Callable[[Any, Any], Any]], first: _Sums, second: _Sums) -> _Sums:
    parts = zip(merges, first.meats, second.meats, strict=True)
    meats = [list(map(merge, mine, theirs)) for merge, mine, theirs in parts]
    return _Sums(meats, first.tally.plus(second.tally), first.rss + second.rss)


def _of_rows(
    solution: Solution, meats: Sequence[Meat[Any]], leverage_power: float, rows: Rows
) -> _Sums:
    summary = solution.summary
    root = solution.covariance.root
    groupings = [meat.grouping(rows) for meat in meats]

    def work(span: slice) -> _Sums:
        block = rows.clean(span)
        columns, residuals = weighted_rows(block, summary.design, summary.offset)
        residuals -= columns @ solution.working
        rss = column_squares(residuals)
        components = root.T @ columns.T
        if leverage_power:
            slack = 1 - np.einsum("ij,ij->j", components, components)
            residuals /= (slack if leverage_power == 1 else np.sqrt(slack))[:, None]
            residuals[slack < FITTED_EXACTLY] = np.sqrt(solution.rss / solution.dof)  # Not 0 / 0.
        sums: list[list[Any]] = [[] for _ in meats]
        codes = [group and _codes(rows, span, group, len(block.x)) for group in groupings]
        for target in residuals.T:
            scores = (components * target).T
            for meat, own, clusters in zip(meats, sums, codes, strict=True):
                own.append(meat.of_block(scores, block, clusters))
        return _Sums(sums, Tally.of(len(block.x), block.weights), rss)

    keys = [group.keys if group else () for group in groupings]
    least = max(meats[0].least_rows, min(len(keys[-1]), (1 << 22) // len(root)))
    length = max(_BLOCK_ENTRIES // len(root), least)
    parts = in_order(work, spans(rows.count, length) or [slice(0, 0)], 32 * length * len(root))
    total = reduce(partial(_added, [meat.merge_in_batch for meat in meats]), parts)
    finished = [
        [meat.of_batch(each, own_keys) for each in sums]
        for meat, sums, own_keys in zip(meats, total.meats, keys, strict=True)
    ]
    return total._replace(meats=finished)


def _codes(rows: Rows, span: slice, grouping: Grouping, usable: int) -> Array:
    codes = grouping.codes[span]
    if usable < len(codes):
        codes = codes[rows.kept(span)]
    if codes.min(initial=0) < 0:
        raise BasisfitError("A row of the fit has no cluster. Give every row one, or leave it out.")
    return codes


def _over_components(
    solution: Solution, source: Source, work: Callable[[Rows, slice, Array], Array]
) -> Array:
    """The sum of `work` on each block's (rows, components)."""
    root = solution.covariance.root

    def of_rows(rows: Rows) -> Array:
        def of_span(span: slice) -> Array:
            summary = solution.summary
            columns = weighted_rows(rows.clean(span), summary.design, summary.offset)[0]
            return work(rows, span, columns @ root)

        length = max(_BLOCK_ENTRIES // len(root), len(root))
        tasks = spans(rows.count, length) or [slice(0, 0)]
        return reduce(np.add, in_order(of_span, tasks, 32 * length * len(root)))

    return source.fold(of_rows, np.add)


def _of_one_row(solution: Solution, source: Source) -> Array:
    """Orthonormal directions that are each fitted to one row alone."""

    def work(rows: Rows, span: slice, components: Array) -> Array:
        return gram_of(components[1 - column_squares(components.T) < FITTED_EXACTLY])

    values, vectors = np.linalg.eigh(_over_components(solution, source, work))
    return vectors[:, values > 0.5]


def _within_one_cluster(solution: Solution, source: Source, ways: int) -> Array:
    """Orthonormal directions spanned by columns that are each 0 outside one cluster.

    Just these stay within the model's span when every cluster's rows get a factor of their own.
    """

    def work(way: int, rows: Rows, span: slice, components: Array) -> Array:
        grouping = rows.groups[way]
        used, codes = np.unique(_codes(rows, span, grouping, len(components)), return_inverse=True)
        factors = np.array([zlib.crc32(str(grouping.keys[code]).encode()) for code in used]) / 2**32
        scaled = components * factors[codes, None]
        return np.array([components.T @ scaled, gram_of(scaled)])

    found = []
    for way in range(ways):
        projected, squares = _over_components(solution, source, partial(work, way))
        values, vectors = np.linalg.eigh(squares - projected @ projected)
        found.append(vectors[:, values < FITTED_EXACTLY])
    left, singular, _ = np.linalg.svd(np.hstack(found), full_matrices=False)
    return left[:, singular > 1e-6]


def _is_singular(matrix: Array) -> bool:
    return bool(np.isfinite(matrix).all() and (np.linalg.eigvalsh(matrix) < _SINGULAR).any())


def _square_root(matrix: Array) -> Array:
    if not np.isfinite(matrix).all():
        return np.full(matrix.shape, np.nan)
    values, vectors = np.linalg.eigh(matrix)
    return vectors * np.sqrt(np.where(values > 1e-14 * values.max(initial=0.0), values, 0.0))
