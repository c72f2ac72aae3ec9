"""Sandwich covariances, in one blocked pass.

The rows are taken in components that are orthonormal on the fit's rows, so the bread is the
identity and only the meat is summed.
"""

from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from basisfit.checks import one_of, whole_number
from basisfit.errors import BasisfitError
from basisfit.inference.same_rows import check_same_rows
from basisfit.numerics import Array
from basisfit.numerics.linalg import column_squares, gram_of
from basisfit.numerics.threads import in_order, spans
from basisfit.rows import Rows, Source, Tally, side_by_side
from basisfit.solve.solution import Solution
from basisfit.solve.spread import Spread
from basisfit.summary.products import weighted_rows

MAX_LAGS = 2000
_BLOCK_ENTRIES = 1 << 17

Clusters = tuple[Array, list[Hashable]]  # Each row's position among the keys, and the keys.


class _Sums(NamedTuple):
    meat: Any
    tally: Tally
    rss: Array


class _Meat:
    """HC0 to HC3. Scores are (rows, components), for one target."""

    def __init__(self, power: float = 0.0) -> None:
        self.power = power

    def of_block(self, scores: Array, codes: Array | None) -> Any:
        return gram_of(scores)

    def of_batch(self, part: Any, keys: list[Hashable]) -> Any:
        return part

    def in_batch(self, first: Any, second: Any) -> Any:
        return self.merge(first, second)

    def merge(self, first: Any, second: Any) -> Any:
        return first + second

    def matrix(self, total: Any) -> Array:
        return total


class _LagMeat(_Meat):
    """Bartlett's weights are a moving sum, squared. A part keeps its first and last rows for the joins."""

    def __init__(self, lags: int) -> None:
        super().__init__()
        self.lags = lags

    def of_block(self, scores: Array, codes: Array | None) -> Any:
        lags, count = self.lags, len(scores)
        running = np.zeros((count + 2 * lags + 1, scores.shape[1]), order="F")
        running[lags + 1 : lags + 1 + count] = scores
        np.cumsum(running, axis=0, out=running)
        meat = gram_of(running[lags + 1 :] - running[: count + lags]) / (lags + 1)
        return meat, scores[:lags].copy(), scores[max(count - lags, 0) :].copy()

    def merge(self, first: Any, second: Any) -> Any:
        tail, head, lags = first[2], second[1], self.lags
        gaps = np.add.outer(np.arange(len(tail), 0, -1), np.arange(len(head)))
        across = tail.T @ np.maximum(1 - gaps / (lags + 1), 0.0) @ head
        last = np.vstack([tail, second[2]])
        return (
            first[0] + second[0] + across + across.T,
            np.vstack([first[1], head])[:lags],
            last[max(len(last) - lags, 0) :],
        )

    def matrix(self, total: Any) -> Array:
        return total[0]


class _ClusterMeat(_Meat):
    """Each cluster's summed scores, then its count of rows."""

    def of_block(self, scores: Array, codes: Array | None) -> Any:
        assert codes is not None
        return np.array(
            [*(np.bincount(codes, column) for column in scores.T), np.bincount(codes)]
        ).T

    def in_batch(self, first: Any, second: Any) -> Any:
        short, long = sorted((first, second), key=len)
        long[: len(short)] += short
        return long

    def of_batch(self, part: Any, keys: list[Hashable]) -> Any:
        return part, keys[: len(part)]

    def merge(self, first: Any, second: Any) -> Any:
        position = {key: row for row, key in enumerate(first[1])}
        rows = [position.setdefault(key, len(position)) for key in second[1]]
        sums = np.pad(first[0], ((0, len(position) - len(first[0])), (0, 0)))
        sums[rows] += second[0]
        return sums, list(position)

    def matrix(self, total: Any) -> Array:
        return gram_of(total[0][:, :-1])


def robust(
    solution: Solution,
    source: Source,
    variance: Array,
    kind: str | None,
    lags: Any,
    clusters: Callable[..., Any] | None,
) -> Solution:
    """`clusters` folds work that takes rows and their `Clusters` over the source."""
    if solution.penalties or solution.covariance is not None:
        raise BasisfitError(
            "Robust errors replace the classical ones of an unpenalised fit. Start from such a fit."
        )
    if (kind is not None) + (lags is not None) + (clusters is not None) > 1:
        raise BasisfitError("kind, cluster and lags each choose a covariance. Give one.")
    one_of("kind", name := kind or "HC3", ("HC0", "HC1", "HC2", "HC3"))
    n, dof, test_dof = solution.summary.tally.n, solution.dof, solution.dof
    meat, factor = (
        _Meat({"HC2": 0.5, "HC3": 1.0}.get(name, 0.0)),
        n / max(dof, 1) if name == "HC1" else 1.0,
    )
    if lags is not None:
        meat, name = _LagMeat(whole_number("lags", lags, 0, MAX_LAGS)), f"HAC with {lags} lags"
    elif clusters is not None:
        meat = _ClusterMeat()
    light = replace(solution, summary=solution.summary.without_rows())

    def work(rows: Rows, groups: Clusters | None = None) -> _Sums:
        return _of_rows(light, meat, rows, groups)

    def merge(first: _Sums, second: _Sums) -> _Sums:
        return _added(meat.merge, first, second)

    totals, tally, rss = (clusters or source.fold)(work, merge)
    check_same_rows(solution, tally, rss)
    if clusters is not None:
        count = int(np.count_nonzero(totals[0][0][:, -1]))
        if count < 2:
            raise BasisfitError("All the rows are in one cluster. Give at least two.")
        name, test_dof, factor = (
            f"CR1 over {count:,} clusters",
            count - 1,
            count / (count - 1) * (n - 1) / max(dof, 1),
        )
    halves = [
        _square_root(meat.matrix(total) * factor / (noise or np.inf))
        for total, noise in zip(totals, variance, strict=True)
    ]
    spread, coef_spread = (
        Spread.of_targets([Spread(each.root @ half) for half in halves])
        for each in (solution.spread, solution.coef_spread)
    )
    return replace(solution, spread=spread, coef_spread=coef_spread, covariance=(name, test_dof))


def _added(merge: Callable[[Any, Any], Any], first: _Sums, second: _Sums) -> _Sums:
    return _Sums(
        list(map(merge, first.meat, second.meat)),
        first.tally.plus(second.tally),
        first.rss + second.rss,
    )


def _of_rows(solution: Solution, meat: _Meat, rows: Rows, groups: Clusters | None) -> _Sums:
    summary, root = solution.summary, solution.spread.root

    def work(span: slice) -> _Sums:
        block, codes = rows.clean(span), None if groups is None else groups[0][span]
        if codes is not None and len(block.x) < len(codes):
            x, y, weights = rows.unchecked(span)
            codes = codes[rows.usable(span, side_by_side(x), side_by_side(y), weights)[0]]
        if codes is not None and codes.min(initial=0) < 0:
            raise BasisfitError("A row of the fit has no cluster. Give every row one.")
        columns, residuals = weighted_rows(block, summary.design, summary.offset)
        residuals -= columns @ solution.working
        rss, components = column_squares(residuals), root.T @ columns.T
        if meat.power:
            slack = 1 - np.einsum("ij,ij->j", components, components)
            residuals /= (slack if meat.power == 1 else np.sqrt(slack))[:, None]
            # A row that is fitted exactly whatever its value gives 0 / 0, so it takes the pooled noise.
            residuals[slack < 1e-10] = np.sqrt(solution.rss / solution.dof)
        meats = [meat.of_block((components * each).T, codes) for each in residuals.T]
        return _Sums(meats, Tally.of(len(block.x), block.weights), rss)

    least = max(
        256,
        4 * getattr(meat, "lags", 0),
        0 if groups is None else min(len(groups[1]), (1 << 22) // len(root)),
    )
    length = max(_BLOCK_ENTRIES // len(root), least)
    parts = in_order(work, spans(rows.count, length) or [slice(0, 0)], 32 * length * len(root))
    total = reduce(lambda a, b: _added(meat.in_batch, a, b), parts)
    return total._replace(
        meat=[meat.of_batch(each, [] if groups is None else groups[1]) for each in total.meat]
    )


def _square_root(matrix: Array) -> Array:
    if not np.isfinite(matrix).all():
        return np.full(matrix.shape, np.nan)
    values, vectors = np.linalg.eigh(matrix)
    return vectors * np.sqrt(np.where(values > 1e-14 * values.max(initial=0.0), values, 0.0))
