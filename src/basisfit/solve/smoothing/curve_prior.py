"""The form of one curve's penalty, chosen by the evidence.

A penalty is a Gaussian prior. The classical one makes f'' white noise, of one variance along all of
x. Here the curve may instead have:

- a log stiffness along x that follows the spacing of the knots, so that it is calm where rows are
  few; and on top of that a Brownian motion, so that it bends at a peak or a step and nowhere else;
- a random walk added to it, as in a local linear trend. A walk has no slope to continue, so
  beyond the data the curve goes on at the slope of its smooth part;
- a nugget: an independent effect at each distinct x, which is noise and no part of the curve.

Each of these holds the classical prior as a limit, and must beat it by a margin.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from basisfit.numerics import TINY, Array
from basisfit.solve.penalised.roughness import PenaltyBlock
from basisfit.solve.smoothing.newton import Evaluation, maximum
from basisfit.solve.smoothing.restricted import Family, Regression, RestrictedLikelihood
from basisfit.solve.smoothing.tilt import BlockPenalty, PenaltyBasis, best_penalties

# Margins, in -2 log evidence. Real noise has outliers and an uneven size, which pass for local
# features: on real tables, a smaller margin for bends raised the held-out error.
_BENDS_MARGIN = 20.0
_WALK_MARGIN = 10.0
SPACING_MARGIN = 1.0
_NUGGET_MARGIN = 6.0

_SPACING_POWER = 3  # At this power of the spacing, every knot interval can move the curve alike.
_WAVES = 20  # Of the Brownian motion's cosine series.
# The prior deviation of the log stiffness from one end to the other. At 15 the squared error on sharp
# curves is 6% less, but the calm stretches come out too stiff for the band to cover them.
_DRIFT = 8.0
_SUPPLE = 6.0  # How far below the columns' mean log square a search may start its log strength.
_MOST_DEVIATIONS = 8.0  # Of a wave's weight.

# Limits that spare a search which cannot win.
_ENOUGH = 0.05  # A gain in the loss too small to step for.
STRAIGHT = 0.05  # Effective parameters, beyond the line.
WIDE_SPREAD = 3.0  # Of the log widths.
LEAST_WALK_EDF = 8
LEAST_PROMISE = 10.0
LEAST_NUGGET = 2.0  # The roughest functions' mean square, over the noise variance.
_LEAST_NUGGET_VALUES = 3


class _Candidate(NamedTuple):
    penalty: BlockPenalty
    loss: Array  # With its margin, and the cost of its parameters.


def may_change(block: PenaltyBlock, even: BlockPenalty) -> bool:
    """Whether the block is a spline's curve, and not a straight one."""
    return block.widths is not None and not even.basis.held and bool(even.edf() > STRAIGHT)


def better_penalty(
    regression: Regression, block: PenaltyBlock, even: BlockPenalty, loss: Array
) -> BlockPenalty | None:
    """The best form, if it beats `even`, whose -2 log evidence is `loss`."""
    candidates = list(_with_varying_stiffness(regression, block, even))
    # A tilt says that the curve is smoother than the classical prior has it, and a walk is rougher.
    if not any(each.parameters[-1] for each in [even, *(each.penalty for each in candidates)]):
        candidates += _with_walk(regression, block, even)
    candidates += _with_nugget(regression, even.basis)
    best = min(candidates, key=lambda each: float(each.loss), default=None)
    return best.penalty if best and best.loss < loss else None


def _with_varying_stiffness(
    regression: Regression, block: PenaltyBlock, even: BlockPenalty
) -> Iterator[_Candidate]:
    """The stiffness is found at tilt 0, where the penalty is diagonal along x, and then tilted."""
    assert block.widths is not None
    features = stiffness_features(block.widths, block.size)
    waves = features.shape[1] - 1
    low, high = even.basis.strength_bounds()
    limits = np.full(waves, _MOST_DEVIATIONS)
    family = Family(
        loadings=np.ones((block.size, 1)),
        features=features,
        low=np.r_[low, 0.0, -limits],
        high=np.r_[high, 1.0, limits],
        precisions=np.r_[0.0, 0.0, np.ones(waves)],
    )

    def tilted(found: Evaluation, cost: float) -> _Candidate:
        strength = found.parameters[0]
        weights = found.parameters[1:]
        basis = PenaltyBasis.of_curve(regression.design, features @ weights)
        best = best_penalties(regression, [basis], [np.array([strength, 0.0])], _ENOUGH)
        return _Candidate(best.penalties[0], best.loss + cost)

    calm = np.arange(2 + waves) < 2
    likelihood = RestrictedLikelihood(
        regression, family._replace(low=family.low * calm, high=family.high * calm)
    )
    start = likelihood.at(np.r_[even.untilted_strength(), np.zeros(1 + waves)])
    here = start
    if np.ptp(block.widths) > WIDE_SPREAD:  # The evidence may then have an optimum at each end.
        reach = np.square(regression.design).sum(axis=0) * np.exp(-features[:, 0])
        other = likelihood.at(np.r_[np.log(reach.mean() + TINY) - _SUPPLE, 1.0, np.zeros(waves)])
        here = other.where(other.loss < start.loss, start)
    spaced = maximum(likelihood, here, _ENOUGH)
    if spaced.parameters[1] > 0 and spaced.loss < start.loss - SPACING_MARGIN:
        yield tilted(spaced, SPACING_MARGIN)
    if waves and spaced.promise() > LEAST_PROMISE:
        bent = maximum(RestrictedLikelihood(regression, family), spaced, _ENOUGH)
        yield tilted(bent, _BENDS_MARGIN + _occam_factor(bent))


def stiffness_features(log_widths: Array, size: int) -> Array:
    """The knots' spacing, then the Karhunen-Loève waves of a Brownian motion over the knots."""
    count = len(log_widths)
    angles = np.pi * np.arange(1, min(_WAVES, count // 2) + 1)
    waves = np.cos(np.outer((np.arange(count) + 0.5) / count, angles))
    features = np.column_stack([_SPACING_POWER * log_widths, np.sqrt(2) * _DRIFT * waves / angles])
    return np.tile(features, (size // count, 1))


def _occam_factor(found: Evaluation) -> float:
    """What integrating over the waves' weights adds to the loss, by Laplace's approximation."""
    information = found.hessian / 2
    with_strength = information[0, 2:]
    profiled = information[2:, 2:]
    if information[0, 0] > 0:
        profiled = profiled - np.outer(with_strength, with_strength) / information[0, 0]
    if not np.isfinite(profiled).all():
        return np.inf
    weights = found.parameters[2:]
    return float(weights @ weights + np.log(np.maximum(np.linalg.eigvalsh(profiled), 1)).sum())


def _with_walk(
    regression: Regression, block: PenaltyBlock, even: BlockPenalty
) -> Iterator[_Candidate]:
    """Along the principal axes of the walk's covariance, the two parts' variances add."""
    kept = round(float(even.edf()))
    if block.walk is None or kept < LEAST_WALK_EDF:
        return
    copies = block.size // len(block.walk)
    squares, axes = np.linalg.eigh(block.walk @ block.walk.T)
    squares = np.maximum(squares / squares[-min(kept // copies + 1, len(squares) // 2)], 0.0)
    axes = np.kron(np.eye(copies), axes)
    loadings = np.column_stack([np.ones(block.size), np.tile(squares, copies)])
    low, high = even.basis.strength_bounds()
    family = Family(
        loadings=loadings,
        features=np.empty((block.size, 0)),
        low=np.full(2, -high),
        high=np.full(2, -low),
        precisions=np.zeros(2),
        sign=-1,
    )
    likelihood = RestrictedLikelihood(regression._replace(design=regression.design @ axes), family)
    found = maximum(likelihood, likelihood.at(np.full(2, -even.parameters[0] - 1)), _ENOUGH)
    logs, _ = family.log_penalties(found.parameters)
    basis = PenaltyBasis.of_curve(regression.design, logs - logs.mean(), axes)
    basis = basis._replace(log_roughness=np.zeros(block.size))
    yield _Candidate(BlockPenalty(basis, np.array([logs.mean(), 0.0])), found.loss + _WALK_MARGIN)


def _with_nugget(regression: Regression, basis: PenaltyBasis) -> Iterator[_Candidate]:
    """Where the curve can pass through the mean at every distinct x, and rows share their x.

    The scatter of the rows about those means then says nothing of how far to trust the means, so
    the penalty is tuned on the means alone, with a noise variance of their own.
    """
    rank = int(basis.rank)
    spare = regression.rows - rank
    if not _LEAST_NUGGET_VALUES <= rank < len(basis.directions) or spare < 1:
        return
    basis = PenaltyBasis.of_curve(regression.design, np.zeros(len(basis.directions)))
    rank = min(rank, int(basis.rank))  # Other terms may have taken some of the functions.
    functions = regression.design @ basis.directions[:, :rank]
    functions *= np.exp(-basis.log_eigenvalues[:rank] / 2)
    scores = functions.T @ regression.target
    within = regression.residual_ss + np.square(regression.target - functions @ scores).sum()
    variance = 1.0 if regression.known_noise else within / spare
    if roughest_mean(np.square(scores), rank) < LEAST_NUGGET * variance:
        return
    means = Regression(functions.T @ regression.design, scores, TINY, rank, known_noise=False)
    (penalty,), loss = best_penalties(means, [basis])
    # The terms that put this loss on the scale of the others.
    loss -= rank * np.log(rank)
    if regression.known_noise:
        loss += rank + within
    else:
        loss += spare * np.log(variance) + regression.rows * np.log(regression.rows)
    yield _Candidate(penalty._replace(basis=basis._replace(held=True)), loss + _NUGGET_MARGIN)


def roughest_mean(squares: Array, rank: Array | int) -> Array:
    """Over the last third of the first `rank` functions, for one curve or a stack."""
    ranks = np.expand_dims(rank, -1)
    places = np.arange(squares.shape[-1])
    return np.mean(squares, axis=-1, where=(places < ranks) & (places >= 2 * ranks // 3))
