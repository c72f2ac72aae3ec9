"""The S-estimate of a block in memory: the fit whose residuals have the least robust scale.

Up to half the rows may be anywhere, in x or in y (Rousseeuw and Yohai, 1984). Many starts each take
two reweighted steps, and the best few go on until they settle (Salibian-Barrera and Yohai, 2006).
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dgetrf, dgetrs

from basisfit.numerics import EPSILON, TINY, Array
from basisfit.numerics.linalg import nonzero, norms
from basisfit.numerics.statistics import MEDIAN_DEVIATION

BREAKDOWN_TUNING = 1.547645  # The bisquare's mean is then a half, for Gaussian noise of scale 1.
_SEED = 1984
_SUBSETS = 500
_CLEAN_SUBSETS = 25  # Expected, even if half the rows are outliers.
_PENALISED_SUBSETS = 40  # An exact fit is a poor start for a penalised one.
_SEARCH_WORK = 2e8  # Multiplications for one step of all the subsets.
_SEARCH_ROWS = 400
_SEARCH_ROWS_PER_COLUMN = 10
_SEARCH_STEPS = 2
_ABSOLUTE_STEPS = 15
_FINALISTS = 4
_FINAL_STEPS = 12
_MOST_STEPS = 300
_SCALE_STEPS = 50
_WHITENINGS = 3
_DEPENDENT = 1e-12  # Of a singular value, relative to the largest.
_SINGULAR = 1e-10  # Of a pivot, in a subset of unit rows.
_DAMPING = 1e-11
_ROUNDINGS = 64


class SEstimate(NamedTuple):
    coef: Array
    residuals: Array
    scale: float  # The standard deviation, for Gaussian noise. Never below rounding error.


class PenaltyRows(NamedTuple):
    """The penalty |targets - rows @ coef|², which is added to n times the squared scale."""

    rows: Array
    targets: Array


def s_estimate(
    columns: Array,
    targets: Array,
    *,
    subsets: int = _SUBSETS,
    tolerance: float = 1e-7,
    penalty: PenaltyRows | None = None,
    edf: float | None = None,
) -> SEstimate:
    """For finite (rows, p) `columns` and (rows,) `targets`, each times its row's root weight.

    The columns may be dependent. To name outliers, 50 `subsets` and a `tolerance` of 0.01 will do.
    `edf` counts the parameters of a penalised fit.
    """
    if penalty is None:
        penalty = PenaltyRows(columns[:0], targets[:0])
    basis = _whitening(np.vstack([columns, penalty.rows]))
    rank = basis.shape[1]
    whole = _Block(
        columns @ basis,
        targets,
        PenaltyRows(penalty.rows @ basis, penalty.targets),
        mean_loss(len(targets), rank if edf is None else edf),
        max(_ROUNDINGS * EPSILON * float(np.median(np.abs(targets))), TINY**0.5),
    )
    subsets = min(subsets, _PENALISED_SUBSETS if len(penalty.rows) else _CLEAN_SUBSETS << rank)
    coef = _search(whole, subsets, tolerance) if rank else np.zeros((1, 0))
    residuals = whole.residuals(coef)
    return SEstimate(basis @ coef[0], residuals[0], float(whole.scales(residuals)[0]))


def mean_loss(n: int, edf: float) -> float:
    """That defines the scale: a half, less an allowance for the parameters."""
    return max(n - edf, 0.5) / (2 * n)


def bisquare_slack(standardised: Array, tuning: float) -> Array:
    """1 - (u / tuning)², or 0 beyond. Its square is the weight, and 1 less its cube the loss."""
    slack = standardised / tuning
    slack *= slack
    np.subtract(1, slack, out=slack)
    return np.maximum(slack, 0.0, out=slack)


class _Block(NamedTuple):
    """Its methods take several candidates at once, one in each row of their arguments."""

    columns: Array
    targets: Array
    penalty: PenaltyRows
    mean_loss: float
    least_scale: float

    def taken(self, members: Array) -> "_Block":
        root_share = np.sqrt(len(members) / len(self.targets))
        penalty = PenaltyRows(*(each * root_share for each in self.penalty))
        return self._replace(
            columns=self.columns[members], targets=self.targets[members], penalty=penalty
        )

    def residuals(self, coef: Array) -> Array:
        return self.targets - coef @ self.columns.T

    def rough_scales(self, residuals: Array) -> Array:
        place = min(int((1 - self.mean_loss) * len(self.targets)), len(self.targets) - 1)
        middle = np.partition(np.abs(residuals), place, axis=1)[:, place]
        return np.maximum(middle / MEDIAN_DEVIATION, self.least_scale)

    def scales(
        self, residuals: Array, start: Array | None = None, steps: int = _SCALE_STEPS
    ) -> Array:
        """Newton's method on the logarithm, with no step beyond a factor of e."""
        scales = self.rough_scales(residuals) if start is None else start
        for _ in range(steps):
            slack = bisquare_slack(residuals / scales[:, None], BREAKDOWN_TUNING)
            squares = slack * slack
            cubes = np.einsum("ij,ij->i", squares, slack) / len(self.targets)
            excess = 1 - cubes - self.mean_loss
            slope = 6 * (squares.mean(axis=1) - cubes)
            change = excess / np.maximum(slope, np.abs(excess) + EPSILON)
            before = scales
            scales = np.maximum(scales * np.exp(change), self.least_scale)
            if np.abs(scales / before - 1).max() < 1e-10:
                break
        return scales

    def ranking(self, coef: Array, scales: Array) -> Array:
        """The candidates' positions, best first."""
        misfits = self.penalty.targets - coef @ self.penalty.rows.T
        return np.argsort(len(self.targets) * scales**2 + (misfits**2).sum(axis=1), kind="stable")

    def stepped(self, coef: Array, residuals: Array, weights: Array) -> Array:
        """Weighted least squares. What no weighted row determines stays as it was."""
        rows, targets = self.penalty
        grams = np.array([(self.columns.T * own) @ self.columns for own in weights]) + rows.T @ rows
        gradients = (weights * residuals) @ self.columns + (targets - coef @ rows.T) @ rows
        diagonals = np.einsum("kii->ki", grams)
        diagonals += _DAMPING * (diagonals + np.median(weights, axis=1, keepdims=True)) + TINY
        return coef + np.linalg.solve(grams, gradients[..., None])[..., 0]

    def descended(self, coef: Array, steps: int, tolerance: float = 0.0) -> tuple[Array, Array]:
        """The candidates after some steps that each lower the objective, and their scales."""
        residuals = self.residuals(coef)
        scales = self.scales(residuals, steps=2)
        for _ in range(steps):
            standardised = residuals / scales[:, None]
            slack = bisquare_slack(standardised, BREAKDOWN_TUNING)
            weights = slack * slack
            if len(self.penalty.rows):  # Then their size matters: that of the objective's gradient.
                spread = BREAKDOWN_TUNING**2 * (weights * (1 - slack)).mean(axis=1, keepdims=True)
                weights /= np.maximum(spread, EPSILON)
            coef = self.stepped(coef, residuals, weights)
            before = residuals
            residuals = self.residuals(coef)
            scales = self.scales(residuals, scales, steps=2)
            moves = (np.abs(residuals - before) * slack).max(axis=1)
            if (moves <= tolerance * scales + self.least_scale).all():
                break
        return coef, scales


def _search(whole: _Block, subsets: int, tolerance: float) -> Array:
    generator = np.random.default_rng(_SEED)
    count, rank = whole.columns.shape
    size = max(_SEARCH_ROWS, _SEARCH_ROWS_PER_COLUMN * rank)
    part = whole.taken(generator.permutation(count)[:size]) if count > size else whole
    subsets = min(subsets, int(_SEARCH_WORK / (min(count, size) * rank**2)))
    # With many columns hardly a subset is free of outliers, and these starts matter more.
    finalists = _least_absolute(whole)
    if len(starts := _through_subsets(whole, subsets, generator)):
        coef, scales = part.descended(starts, _SEARCH_STEPS)
        finalists = np.vstack([finalists, coef[part.ranking(coef, scales)[:_FINALISTS]]])
    coef, scales = whole.descended(finalists, _FINAL_STEPS, tolerance)
    best = whole.ranking(coef, whole.scales(whole.residuals(coef), scales))[:1]
    return whole.descended(coef[best], _MOST_STEPS, tolerance)[0]


def _least_absolute(block: _Block) -> Array:
    """Two rough fits of least absolute residuals, the second with far rows of x held down."""
    lengths = norms(block.columns, 1)
    nearness = np.minimum(np.median(lengths) / nonzero(lengths), 1.0)
    trust = np.array([np.ones(len(lengths)), nearness**4])
    coef = np.zeros((2, block.columns.shape[1]))
    for _ in range(_ABSOLUTE_STEPS):
        residuals = block.residuals(coef)
        corner = block.rough_scales(residuals)[:, None] / 2
        coef = block.stepped(
            coef, residuals, trust * corner / np.maximum(np.abs(residuals), corner)
        )
    return coef


def _through_subsets(block: _Block, subsets: int, generator: np.random.Generator) -> Array:
    """Exact fits to random sets of independent rows.

    With categories or splines most sets are singular. So the rows are scaled steeply by their place
    in a random order, and LU's pivoting takes the early ones that add something new.
    """
    count, rank = block.columns.shape
    lengths = nonzero(norms(block.columns, 1))
    unit = block.columns / lengths[:, None]
    targets = block.targets / lengths
    priority = np.arange(1.0, count + 1) ** -3
    sizes = sorted({min(count, size) for size in (rank, 4 * rank, count)})
    fits = []
    no_swaps = np.arange(rank, dtype=np.int32)
    for _ in range(subsets if count >= rank else 0):
        for size in sizes:  # Pivoting favours far rows, so it gets no more choice than it needs.
            order = generator.choice(count, size, replace=False)
            factors, swaps, _ = dgetrf(unit[order] * priority[:size, None])
            places = list(range(size))
            for row, other in enumerate(swaps.tolist()):
                places[row], places[other] = places[other], places[row]
            pivots = places[:rank]
            if (np.abs(factors.diagonal()) > _SINGULAR * priority[pivots]).all():
                scaled = targets[order[pivots]] * priority[pivots]
                fits.append(dgetrs(factors[:rank], no_swaps, scaled)[0])
                break
    return np.reshape(fits, (-1, rank))


def _whitening(columns: Array) -> Array:
    """(p, rank): independent combinations of the columns, well scaled on the bulk of the rows.

    Rows count by their direction alone, as in Tyler's scatter, so that far ones cannot swamp it.
    """
    basis = np.diag(1 / nonzero(norms(columns, 0)))
    for _ in range(_WHITENINGS):
        mixed = columns @ basis
        if not mixed.any():
            return basis[:, :0]
        triangle = np.linalg.qr(mixed / nonzero(norms(mixed, 1))[:, None], mode="r")
        _, singular, right = np.linalg.svd(triangle, full_matrices=False)
        kept = singular > _DEPENDENT * singular[0]
        basis = basis @ (right[kept].T / singular[kept])
    lengths = norms(columns @ basis, 1)
    return basis / np.median(lengths[lengths > 0])
