"""The errors of a quantile fit: a sandwich, whose bread is the rows' density at the curve."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from basisfit.numerics import Array
from basisfit.solve.covariance import CovarianceFactor
from basisfit.solve.methods.quantile.curve import QuantileFit
from basisfit.solve.methods.quantile.interior import weighted_gram
from basisfit.solve.methods.quantile.scatter import scatter_of
from basisfit.solve.noise import CheckLoss, Noise
from basisfit.solve.solution import DENSITY, Sandwich, Solution

_Z = 1.959964  # The bandwidth is the best for 95% intervals.
_LEAST_WINDOW = 2  # Rows to each side of the quantile.
_TRUSTED_ROWS = 20  # In the window near a row, at which they count as much as the fitted size.
_UNSEEN = 1e-6  # Stands in for the sample's sum of squares along a function that it misses.
_LEAST_FREE = 3  # Rows beyond those that the curve is fitted through; fewer show no density.
_FEW_BEYOND = 5  # Rows on the rarer side of the curve, for each parameter.
_MANY_TIES = 0.01  # Of the rows.


class NearestResiduals(NamedTuple):
    """The residuals that lie nearest to their quantile."""

    low: float
    high: float
    share: float  # Of the rows.
    sparsity: float  # The reciprocal of their density at the quantile.

    @staticmethod
    def of(residuals: Array, q: float) -> "NearestResiduals":
        """At the bandwidth of Hall and Sheather (1988), widened until it is not all ties."""
        from scipy.special import ndtri

        count = len(residuals)
        if count < 2:
            return NearestResiduals(0.0, 0.0, 1.0, 0.0)
        score = ndtri(q)
        density = np.exp(-(score**2) / 2) / np.sqrt(2 * np.pi)
        half = (1.5 * (_Z * density) ** 2 / (2 * score**2 + 1) / count) ** (1 / 3)
        half = max(half, _LEAST_WINDOW / count)
        outermost = 0.625 / (count + 0.25)  # Blom's position for the least of the rows.
        while True:
            ends = np.clip([q - half, q + half], outermost, 1 - outermost)
            low, high = np.quantile(residuals, ends, method="normal_unbiased")
            if high > low or half >= 1:
                # A slope against normal scores is free of the bias that a wide window brings.
                sparsity = (high - low) / np.ptp(ndtri(ends)) / density
                return NearestResiduals(low, high, ends[1] - ends[0], sparsity)
            half *= 2


def with_errors(solution: Solution, curve: QuantileFit, q: float) -> tuple[Solution, Noise]:
    count = solution.summary.tally.n
    is_known = solution.known_variance is not None
    scale = _variance_about_mean(solution)
    variance = float((scale if solution.known_variance is None else solution.known_variance)[0])
    free = curve.free_rows()
    x, _, weights, _ = curve.sample
    # From a residual at weight 1 to that in the loss.
    factors = np.ones(len(x)) if weights is None or is_known else weights**0.25
    model = solution.model
    scatter = scatter_of(model, x[free], (curve.residuals / factors)[free], variance)
    sizes = factors * scatter.sizes(x)
    if weights is not None:
        sizes *= _power_of_weights(weights, curve.residuals / sizes)
    standardised = np.where(free, curve.residuals / sizes, np.nan)
    window = NearestResiduals.of(standardised[free], q)

    # Covariances are kept for noise of variance 1.
    unit = variance**-0.5 if variance else 0.0
    if free.sum() < _LEAST_FREE:
        unit = np.nan
    half = unit * _sandwich_root(curve, standardised, sizes, window, q)
    prior = unit * np.sqrt(q * (1 - q) * window.sparsity * sizes.mean() / 2)
    basis = curve.basis
    dof = min(int(count - curve.edf), max(round(window.share * free.sum()), 1))
    solution = replace(
        solution,
        covariance=_covariance(basis.root @ half, solution.covariance, basis.used, prior),
        coef_covariance=_covariance(
            basis.user_root @ half, solution.coef_covariance, basis.used, prior
        ),
        sandwich=Sandwich(DENSITY, dof, posterior=_posterior(solution, curve)),
    )
    total = curve.minimum.loss
    log_weight = solution.summary.tally.log_weight / (2 if is_known else 1)
    loss = CheckLoss(
        q,
        total,
        log_likelihood=float(count * (np.log(q * (1 - q) * count / np.float64(total)) - 1))
        + log_weight,
        sparsity=window.sparsity * float(np.mean(sizes / factors)),
        scatter=scatter,
    )
    return solution, Noise(loss=loss, scale=scale, reasons=_cautions(curve, q))


def _power_of_weights(weights: Array, residuals: Array) -> Array:
    """The sizes' further factor, where weights are counts or survey weights and not precisions."""
    off = residuals != 0
    if off.sum() < _LEAST_FREE or not np.ptp(weights[off]):
        return np.ones(len(weights))
    logs = np.log(weights / np.median(weights))
    (squares, products), (_, total) = np.cov(logs[off], np.log(np.abs(residuals[off])))
    power = products / squares
    variance = max(total / squares - power**2, 0.0) / (off.sum() - 2)
    shrunk = power - variance / power if power**2 > variance else 0.0  # As James and Stein's.
    return np.exp(shrunk * logs)


def _variance_about_mean(solution: Solution) -> Array:
    """The residuals' own mean is not 0, and the first rotated residual holds it."""
    factor, targets, _ = solution.summary.reduced
    shift = (targets[0] - factor[0] @ solution.working) * solution.model.intercept
    dof = np.ravel(solution.dof)[0]
    return np.maximum(solution.rss - shift**2, 0.0) / (dof if dof >= 1 else np.nan)


def _sandwich_root(
    curve: QuantileFit, standardised: Array, sizes: Array, window: NearestResiduals, q: float
) -> Array:
    """(H + P)⁻¹ (J + k P) (H + P)⁻¹, as a root; J is q (1 - q) I, and k P allows for the bias.

    The rows may be a sample. Each one's weighted residual is `standardised` times its size.
    """
    functions = curve.functions
    ridge = curve.basis.ridge
    width = len(ridge)
    if not window.sparsity or not width:
        return np.zeros((width, width))
    squares, axes = np.linalg.eigh(functions.T @ functions + _UNSEEN * np.eye(width))
    whitening = axes / np.sqrt(squares) @ axes.T
    # Powell's count of the rows in the window needs no model of the noise, but it needs many rows.
    whitened = whitening @ functions.T
    leverage = np.einsum("ij,ij->j", whitened, whitened)
    trust = window.share / (window.share + _TRUSTED_ROWS * leverage)
    inside = (window.low <= standardised) & (standardised <= window.high)
    counted = inside / inside.mean() if inside.any() else 1.0
    densities = (1 + trust * (counted - 1)) / (window.sparsity * sizes)
    typical = 1 / (window.sparsity * sizes.mean())
    bread = weighted_gram(whitened.T, densities) + _UNSEEN * typical * whitening @ whitening
    meat = q * (1 - q) * (1 + ridge / typical)
    scales = 1 / np.sqrt(bread.diagonal() + ridge)
    inverse = np.linalg.pinv((bread + np.diag(ridge)) * np.outer(scales, scales), hermitian=True)
    return inverse * np.outer(scales, scales * np.sqrt(meat))


def _covariance(
    root: Array, ls_fit: CovarianceFactor, used: Array, prior: float
) -> CovarianceFactor:
    """What no row shows, such as a smooth's course through a gap, keeps its prior variance."""
    if ls_fit.gains is None:
        return CovarianceFactor(root)
    gains = ls_fit.gains.copy()
    gains[used] = 0.0
    unseen = CovarianceFactor(ls_fit.root, gains, ls_fit.null_space).full_root()
    return CovarianceFactor(np.hstack([root, prior * unseen]))


def _posterior(solution: Solution, curve: QuantileFit) -> CovarianceFactor | None:
    """That of least squares with as strong a penalty, which gives leverages and each term's edf."""
    if not solution.penalties:
        return None
    basis = curve.basis
    rotated = solution.summary.reduced.factor @ basis.root
    gram = rotated.T @ rotated
    penalty = (1 / basis.kept - 1) * gram.diagonal()
    scales = 1 / np.sqrt(gram.diagonal() + penalty)
    values, axes = np.linalg.eigh((gram + np.diag(penalty)) * np.outer(scales, scales))
    return CovarianceFactor(basis.root * scales @ axes / np.sqrt(values))


def _cautions(curve: QuantileFit, q: float) -> tuple[str, ...]:
    found = []
    if curve.ls_fit.summary.tally.n * min(q, 1 - q) < _FEW_BEYOND * curve.edf:
        found.append("too few rows lie beyond it for its errors to be more than rough")
    ties = np.count_nonzero(curve.residuals == 0) - 2 * curve.edf
    if ties > _MANY_TIES * len(curve.residuals):
        found.append("many rows are tied on it, so its errors are rough")
    return tuple(found)
