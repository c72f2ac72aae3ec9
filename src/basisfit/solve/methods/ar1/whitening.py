"""Summaries of whitened rows, at any rho, from one pass.

A row u that follows v by d steps becomes (u - φ v) / √(1 - φ²), with φ = rho^d (Prais and Winsten,
1954). Where d is 1, the cross products for every rho follow from three sums, since

    (u - rho v)² = rho (u - v)² + (1 - rho) u² - rho (1 - rho) v².

The columns are made orthonormal first, and the targets replaced by their least-squares residuals,
so these cross products are as well conditioned as the correlation matrix is. Columns that are mostly
zeros are multiplied as they are, and their sums transformed instead, but for the few orthonormal
columns in which that would cancel.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from operator import add
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from basisfit.io.rows import Block
from basisfit.model.model import Model
from basisfit.model.sparse import SparseDesign
from basisfit.numerics import Array
from basisfit.numerics.linalg import cholesky, nonzero, norms
from basisfit.numerics.threads import in_order, spans
from basisfit.solve.data import DerivedData
from basisfit.solve.methods.ar1.series import Series
from basisfit.solve.unpenalised.rank import find_rank
from basisfit.summary.products import weighted_rows
from basisfit.summary.sparse_inputs import SparseBlock
from basisfit.summary.summary import Reduced, Summary
from basisfit.summary.thresholds import suits_sparse_matrix

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_TASK_ENTRIES = 1 << 16
_LEAST_TASK_ROWS = 1024
_SPARSE_TASK_ROWS = 4096
_SPARSE_CANCELLATION = 20.0  # Of unit columns in an orthonormal one. The sums lose its square.
_MOST_FORMED_SHARE = 0.05  # Of the orthonormal columns.
_HELD_ENTRIES = 4_000_000  # Of the pairs at other steps than 1. More are read again for each rho.
_LEAST_PIVOT = 1e-14  # Of the diagonal. It lets the products of an exact fit factor.


class _Pairs(NamedTuple):
    """Rows, the rows before them, and the steps between."""

    later: Array
    earlier: Array
    steps: Array


class _Sums(NamedTuple):
    """Cross products of the rows that start a series, and of the pairs that are one step apart."""

    starts: Array
    later: Array
    earlier: Array
    differences: Array
    pairs: int
    duration: float  # Of all the series, in steps.


class Whitened(NamedTuple):
    """At one rho: the triangular factor of [orthonormal columns, residual], and log |V|."""

    triangle: Array
    log_determinant: float


def correlations(rho: float, steps: Array) -> tuple[Array, Array]:
    """φ and 1 - φ², for finite steps."""
    logs = steps * np.log(abs(rho))
    signs = np.where(np.rint(steps) % 2, np.sign(rho), 1.0) if rho < 0 else 1.0
    return signs * np.exp(logs), -np.expm1(2 * logs)


class LaggedProducts:
    """`summary` is the classical one of the same rows."""

    def __init__(self, series: Series, summary: Summary) -> None:
        self.series = series
        self.summary = summary
        rank = find_rank(summary)
        self._reduced = rank.reduced
        self.rank = rank.root.shape[1]
        self._root = rank.root
        self._coef = rank.root @ rank.reduced.targets
        self._clock = series.clock
        self._sparse: SparseDesign | None = None
        if suits_sparse_matrix(summary.design.model, series.count):
            self._prepare_sparse(rank.lengths)
        self._held: list[_Pairs] | None = []
        totals = None
        entries = 0
        for sums, pairs in self._pass():
            totals = sums if totals is None else _Sums._make(map(add, totals, sums))
            entries += 2 * pairs.later.size
            if entries > _HELD_ENTRIES:
                self._held = None
            elif self._held is not None and len(pairs.steps):
                self._held.append(pairs)
        assert totals is not None
        if self._sparse:
            *grams, pair_count, duration = totals
            mixed = (self._mixing.T @ gram @ self._mixing for gram in grams)
            totals = _Sums._make([*mixed, pair_count, duration])
        self._sums = totals
        self.duration = totals.duration
        if self._held:
            self._held = [_Pairs._make(map(np.concatenate, zip(*self._held, strict=True)))]

    def _prepare_sparse(self, lengths: Array) -> None:
        cancels = norms(self._root * lengths[:, None], 0) > _SPARSE_CANCELLATION
        if cancels.mean() > _MOST_FORMED_SHARE:
            return
        self._sparse = SparseDesign(self.summary.design)
        self._formed = np.hstack([self._root[:, cancels], -self._coef])
        of_columns = np.pad(self._root * ~cancels, ((0, 0), (0, 1)))
        self._mixing = np.vstack([of_columns, np.eye(self.rank + 1)[np.append(cancels, True)]])

    def _pass(self) -> Iterator[tuple[_Sums, _Pairs]]:
        width = self.summary.design.model.width + 1
        length = max(_TASK_ENTRIES // width, _LEAST_TASK_ROWS)
        if self._sparse:
            length = _SPARSE_TASK_ROWS
        return in_order(self._of_span, spans(self.series.count, length), 40 * length * width)

    def _of_span(self, span: slice) -> tuple[_Sums, _Pairs]:
        stretch = self.series.stretch(max(span.start - 1, 0), span.stop)
        steps = self._clock.steps(stretch.gaps())
        odd = np.flatnonzero(steps != 1)
        if self._sparse:
            rows = self._sparse_rows(self._sparse, stretch.block)
            differences = (rows[1:] - rows[:-1])[np.flatnonzero(steps == 1)]
        else:
            rows = self._orthonormal_rows(stretch.block)
            differences = rows[1:] - rows[:-1]
            differences[odd] = 0.0
        whole = _gram(rows)
        finite = steps[odd] < np.inf
        starts = odd[~finite] + 1
        sums = _Sums(
            starts=_gram(rows[starts if span.start else np.append(0, starts)]),
            later=whole - _gram(rows[np.append(0, odd + 1)]),
            earlier=whole - _gram(rows[np.append(odd, -1)]),
            differences=_gram(differences),
            pairs=len(steps) - len(odd),
            duration=len(steps) - len(odd) + steps[odd[finite]].sum(),
        )
        odd = odd[finite]
        later, earlier = rows[odd + 1], rows[odd]
        if self._sparse:
            later, earlier = later @ self._mixing, earlier @ self._mixing
        return sums, _Pairs(later, earlier, steps[odd])

    def _orthonormal_rows(self, block: Block) -> Array:
        columns, targets = weighted_rows(block, self.summary.design, self.summary.offset)
        table = np.empty((self.rank + 1, len(targets)))
        np.matmul(self._root.T, columns.T, out=table[:-1])
        np.subtract(targets.T, self._coef.T @ columns.T, out=table[-1:])
        return table.T

    def _sparse_rows(self, sparse: SparseDesign, block: Block) -> "csr_array":
        """The working columns, the orthonormal ones that must be formed, and the residual."""
        from scipy.sparse import csr_array, hstack

        targets = block.y - self.summary.offset
        columns, targets = SparseBlock.weighted(sparse.matrix(block.x), targets, block.weights)
        formed = columns @ self._formed
        formed[:, -1:] += targets
        return hstack([columns, csr_array(formed)], format="csr")

    def at(self, rhos: Sequence[float]) -> list[Whitened]:
        """In at most one pass."""
        starts, later, earlier, differences, count, _ = self._sums
        grams = [
            starts + (later - rho * earlier + rho / (1 - rho) * differences) / (1 + rho)
            for rho in rhos
        ]
        logs = [count * (np.log1p(rho) + np.log1p(-rho)) for rho in rhos]
        for pairs in (pairs for _, pairs in self._pass()) if self._held is None else self._held:
            for index, rho in enumerate(rhos):
                phi, fresh = correlations(rho, pairs.steps)
                innovations = pairs.later - phi[:, None] * pairs.earlier
                innovations /= np.sqrt(fresh)[:, None]
                grams[index] += _gram(innovations)
                logs[index] += np.log(fresh).sum()
        return [Whitened(_triangle(gram), log) for gram, log in zip(grams, logs, strict=True)]

    def summary_at(self, rho: float) -> Summary:
        """The log determinant joins the weights', so that likelihoods and evidence count it."""
        ((triangle, log_determinant),) = self.at([rho])
        factor, targets, _ = self._reduced
        mixing = triangle[:-1, :-1]
        reduced = Reduced(
            mixing @ factor, mixing @ targets + triangle[:-1, -1:], triangle[-1, -1:] ** 2
        )
        if not self.rank:
            reduced = self.summary.reduced._replace(residual_ss=reduced.residual_ss)
        elif self.rank < factor.shape[1] or np.tril(factor, -1).any():
            reduced = Reduced.of(*reduced)
        tally = self.summary.tally
        tally = tally._replace(log_weight=tally.log_weight - float(log_determinant))
        return replace(self.summary, reduced=reduced, tally=tally)


def _gram(rows: "Array | csr_array") -> Array:
    gram = rows.T @ rows
    return gram if isinstance(gram, np.ndarray) else gram.toarray()


def _triangle(gram: Array) -> Array:
    factor = cholesky(gram)
    if factor is not None:
        return factor
    lengths = np.sqrt(np.abs(gram.diagonal()))
    scales = nonzero(lengths)
    values, vectors = np.linalg.eigh(gram / scales / scales[:, None])
    half = np.sqrt(np.maximum(values, _LEAST_PIVOT))[:, None] * vectors.T
    return np.linalg.qr(half).R * lengths


@dataclass
class WhitenedData(DerivedData):
    """A `Data` whose summaries are of whitened rows. Their samples are of the rows as they were."""

    series: Series
    rho: float
    known: dict[Model, LaggedProducts]

    def summaries(self, models: Sequence[Model]) -> list[Summary]:
        new = [model for model in models if model not in self.known]
        plain = dict(zip(new, self.plain.summaries(new) if new else (), strict=True))
        products = (
            self.known.get(model) or LaggedProducts(self.series, plain[model]) for model in models
        )
        return [each.summary_at(self.rho) for each in products]
