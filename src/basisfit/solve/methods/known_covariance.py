"""Generalised least squares (Aitken, 1935): for a covariance L L', least squares on L⁻¹X and L⁻¹y."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from basisfit.errors import BasisfitError, no_usable_rows
from basisfit.io.rows import Block, Source, Tally
from basisfit.model.choices import KFold
from basisfit.model.model import Model
from basisfit.numerics import EPSILON, Array
from basisfit.numerics.threads import spans
from basisfit.solve.data import DerivedData, usable
from basisfit.solve.noise import Correlation, Noise
from basisfit.solve.problem import Inner, Problem, Result
from basisfit.summary.block import summarise_block
from basisfit.summary.summary import Reduced, Summary

MOST_ROWS = 10_000
_ASYMMETRY = 1e-6  # In a correlation: more than float32 rounds away.
_CHECKED_AT_ONCE = 256


@dataclass(frozen=True)
class KnownCovariance(Correlation):
    """The matrix is not kept, so a new row is taken to be independent of the fitted ones."""

    no_second_look = "y_cov"

    def __str__(self) -> str:
        return "of the covariance that y_cov states, by generalised least squares"


@dataclass
class _Whitened(DerivedData):
    block: Block  # With the weights of its rows' own variances.
    root: Array  # Of their correlations.

    def summaries(self, models: Sequence[Model]) -> list[Summary]:
        return list(map(self._summary, models))

    def _summary(self, model: Model) -> Summary:
        from scipy.linalg import solve_triangular

        x, y, weights, dropped = self.block
        assert weights is not None
        plain = usable(summarise_block(self.block, model))
        rows = np.column_stack([np.ones(len(x)), plain.design.columns(x), y - plain.offset])
        white = solve_triangular(self.root, rows * np.sqrt(weights)[:, None], lower=True)
        ones = white[:, 0]
        log_precision = plain.tally.log_weight - 2 * np.log(self.root.diagonal()).sum()
        tally = Tally(len(x), dropped, float(ones @ ones), float(log_precision))
        reduced = Reduced.of(white[:, 1:-1].copy("F"), white[:, -1:].copy("F"))
        return usable(replace(plain, reduced=reduced, tally=tally))


def run(problem: Problem, inner: Inner) -> Result:
    criterion = problem.spec.criterion
    if criterion == "loo" or isinstance(criterion, KFold):
        raise BasisfitError(
            f"y_cov= cannot be combined with the criterion {problem.spec.criterion_name!r}: a row "
            'that is left out shares its noise with the others. Use "evidence", "aic" or "bic".'
        )
    assert problem.y_cov is not None
    block, kept = _usable_rows(problem.source, problem.y_cov.shape)
    variances, root = _factored(problem.y_cov, kept)
    data = _Whitened(problem.data, block._replace(weights=1 / variances), root)
    return inner(replace(problem, data=data))._replace(noise=Noise(correlation=KnownCovariance()))


def _usable_rows(source: Source, shape: tuple[int, ...]) -> tuple[Block, Array]:
    """With their numbers among all the rows."""
    count = source.fold(lambda rows: rows.count, int.__add__)
    if count > MOST_ROWS:
        raise BasisfitError(
            f"y_cov= takes at most {MOST_ROWS:,} rows, and there are {count:,}. "
            'Use y_std=, noise="ar1" or cluster=, which need no matrix.'
        )
    if shape != (count, count):
        raise BasisfitError(
            f"y_cov has the shape {shape}, but there are {count:,} rows. Give a matrix of "
            f"{count:,} by {count:,}, or for independent rows give y_std=."
        )
    blocks = []
    masks = []
    for rows in source.batches():
        blocks.append(rows.clean())
        masks.append(np.zeros(rows.count, bool))
        masks[-1][rows.kept()] = True
    block = Block.join(blocks)
    if not len(block.x):
        raise no_usable_rows(block.dropped)
    return block, np.flatnonzero(np.concatenate(masks))


def _factored(covariance: Array, kept: Array) -> tuple[Array, Array]:
    """The kept rows' variances, and the lower Cholesky factor of their correlations."""
    from scipy.linalg.lapack import dpotrf

    matrix = np.ma.filled(covariance[np.ix_(kept, kept)].astype(float, copy=False), np.nan)
    if not np.isfinite(matrix).all():
        row, column = np.argwhere(~np.isfinite(matrix))[0]
        raise BasisfitError(
            f"y_cov[{kept[row]}, {kept[column]}] is {matrix[row, column]}. Give finite numbers."
        )
    variances = matrix.diagonal().copy()
    if variances.min() <= 0:
        row = kept[variances.argmin()]
        raise BasisfitError(
            f"y_cov is not positive definite: y_cov[{row}, {row}] is {variances.min():g}. "
            "Give each row a variance above 0."
        )
    deviations = np.sqrt(variances)
    matrix /= deviations
    matrix /= deviations[:, None]
    for span in spans(len(kept), _CHECKED_AT_ONCE):
        if len(faults := np.argwhere(np.abs(matrix[span] - matrix[:, span].T) > _ASYMMETRY)):
            row, column = kept[faults[0] + [span.start, 0]]
            raise BasisfitError(
                f"y_cov is not symmetric: y_cov[{row}, {column}] is {covariance[row, column]:.7g} "
                f"and y_cov[{column}, {row}] is {covariance[column, row]:.7g}. Give the whole matrix."
            )
    root, failed_at = dpotrf(matrix.T, lower=True, overwrite_a=True)
    own_shares = np.square(root.diagonal())
    if failed_at or own_shares.min() < len(kept) * EPSILON:
        row = kept[failed_at - 1 if failed_at else own_shares.argmin()]
        raise BasisfitError(
            f"y_cov is not positive definite: the rows before row {row} (counting from 0) leave it "
            "no variance of its own. Check its covariances, or add each row's independent noise "
            "to the diagonal."
        )
    return variances, root
