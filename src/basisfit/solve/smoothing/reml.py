"""Every penalty of a model with smooths, by restricted maximum likelihood (REML).

All are first tuned together, with each curve equally stiff everywhere. Each curve may then take
another form of penalty (`curve_prior.py`), judged with the others held. If any does, the strengths
are tuned together once more.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve

from basisfit.model.conversion import compact, dense
from basisfit.numerics import TINY, Array
from basisfit.numerics.linalg import block_diagonal, cholesky, norms
from basisfit.numerics.threads import cache_spans
from basisfit.solve.penalised.penalties import PenaltyShape
from basisfit.solve.penalised.roughness import PenaltyBlock
from basisfit.solve.smoothing.curve_prior import better_penalty, may_change
from basisfit.solve.smoothing.curves import Curves, EvenPenalties
from basisfit.solve.smoothing.format_1 import tilted_by_spacing
from basisfit.solve.smoothing.restricted import Regression
from basisfit.solve.smoothing.tilt import Best, PenaltyBasis, best_penalties
from basisfit.summary.summary import Reduced, Summary

LEAST_DOF = 1.0
_NEARLY_STRAIGHT = 0.01  # Effective parameters.
_PAST_EIGENVALUES = 10.0
_BISECTIONS = 45
_ROUNDING = 1e-11
_MANY_TARGETS = 8  # From here one curve's are searched together.
_LEAST_STACK = 64


class Tuned(NamedTuple):
    """`shape` has the `strengths` folded in, so it is to be solved at strength 1."""

    shape: PenaltyShape
    strengths: Array


def tune(summary: Summary, shape: PenaltyShape, variance: Array | None) -> Iterator[Tuned]:
    """Each target's best penalties. `variance` is that of its noise, if known."""
    factor, targets, residual_ss = summary.reduced
    free = shape.free
    columns = factor @ shape.working
    lengths = norms(columns, 0)[free:]
    design, targets, residual_ss = Reduced.of(columns, targets.copy(), residual_ss)
    design = design[free:, free:]
    rows = summary.tally.n - free
    blocks = shape.all_blocks()
    ends = np.cumsum([block.size for block in blocks]).tolist()
    spans = [slice(end - block.size, end) for block, end in zip(blocks, ends, strict=True)]
    bases = [
        tilted_by_spacing(
            PenaltyBasis.of_curve(design[:, span], np.zeros(block.size)), block.old_spacing
        )
        if block.loadings is None
        else PenaltyBasis.of_loadings(design[:, span], block.loadings)
        for block, span in zip(blocks, spans, strict=True)
    ]
    for index, span in enumerate(spans):
        # Two values of x show no curve. What the line leaves of its columns is rounding error.
        length = float(np.linalg.norm(lengths[span]))
        if np.linalg.norm(design[:, span]) <= _ROUNDING * length:
            design[:, span] = 0.0
            bases[index] = bases[index].straightened(length or 1.0)
    units = np.ones(targets.shape[1]) if variance is None else variance
    residual_ss = np.maximum(residual_ss, summary.rounding_squares()) / units
    regressions = [
        Regression(design, target, own_ss, rows, known_noise=variance is not None)
        for target, own_ss in zip((targets[free:] / np.sqrt(units)).T, residual_ss, strict=True)
    ]
    is_stacked = len(regressions) >= _MANY_TARGETS and is_one_curve(shape) and not bases[0].held
    if is_stacked and len(design) == blocks[0].size:
        evens = _searched_together(regressions, blocks[0])
    else:
        evens = ((best_penalties(each, bases), True) for each in regressions)
    for regression, (even, may_adapt) in zip(regressions, evens, strict=True):
        best = adapted(regression, even, blocks, spans) if may_adapt else even
        best = _leaving_a_dof(regression, best)
        logs = np.concatenate([each.parameters[:-1] for each in best.penalties])
        yield Tuned(_rescaled(shape, best), np.exp(logs))


def is_one_curve(shape: PenaltyShape) -> bool:
    """Whether a lone curve is all that is penalised, as `curves.py` needs."""
    blocks = shape.all_blocks()
    return len(blocks) == 1 and blocks[0].loadings is None and blocks[0].old_spacing is None


def _searched_together(
    regressions: list[Regression], block: PenaltyBlock
) -> Iterator[tuple[Best, bool]]:
    """On one square design: each target's even penalty, and whether another form may beat it."""
    first = regressions[0]
    left, singular, right = np.linalg.svd(first.design)
    for span in cache_spans(len(regressions), right.size, _LEAST_STACK):
        some = regressions[span]
        curves = Curves(
            singular=np.tile(singular, (len(some), 1)),
            right=np.broadcast_to(right, (len(some), *right.shape)),
            scores=np.array([each.target for each in some]) @ left,
            residual_ss=np.array([each.residual_ss for each in some]),
            rows=np.full(len(some), first.rows),
            known_noise=first.known_noise,
        )
        evens = EvenPenalties(curves)
        yield from zip(map(evens.of, range(len(some))), evens.may_change(block), strict=True)


def _leaving_a_dof(regression: Regression, best: Best) -> Best:
    """Strengthened, if need be, until the noise has a degree of freedom.

    Where the curve can pass through every row, the evidence of a few rows often peaks at no noise.
    """
    rows = regression.rows
    if regression.known_noise or rows > regression.design.shape[1]:
        return best
    design = regression.design @ best.directions() / best.roots()
    logs = 2 * np.log(np.linalg.svd(design, compute_uv=False)[:rows] + TINY)
    wanted = min(LEAST_DOF, rows - _NEARLY_STRAIGHT)

    def surplus(shift: float) -> float:
        return float(rows - np.exp(-np.logaddexp(0, shift - logs)).sum() - wanted)

    if surplus(0.0) >= 0:
        return best
    shift = 0.0
    for length in (logs[0] + _PAST_EIGENVALUES) / 2.0 ** np.arange(1, _BISECTIONS):
        shift += length * (surplus(shift + length) < 0)
    penalties = [
        each._replace(parameters=np.append(each.parameters[:-1] + shift, each.parameters[-1]))
        for each in best.penalties
    ]
    return best._replace(penalties=penalties)


def adapted(
    regression: Regression, even: Best, blocks: tuple[PenaltyBlock, ...], spans: list[slice]
) -> Best:
    """With each curve's penalty in the form that the evidence prefers."""
    penalties = list(even.penalties)
    curves = [index for index, block in enumerate(blocks) if may_change(block, penalties[index])]
    changed = False
    for index, own, loss in _each_alone(regression, even, spans, curves):
        if found := better_penalty(own, blocks[index], penalties[index], loss):
            penalties[index] = found
            changed = True
    if not changed:
        return even
    bases = [each.basis for each in penalties]
    return best_penalties(regression, bases, [each.parameters for each in penalties])


def _each_alone(
    regression: Regression, even: Best, spans: list[slice], wanted: list[int]
) -> Iterator[tuple[int, Regression, Array]]:
    """The regression on one block with the other blocks integrated out, and its loss now."""
    if not wanted or len(spans) == 1:
        yield from ((index, regression, even.loss) for index in wanted)
        return
    design = regression.design @ even.directions()
    roots = even.roots()
    factor = cholesky(design.T @ design + np.diag(roots * roots))
    if factor is None:
        return
    coef = cho_solve((factor, False), design.T @ regression.target)
    for index in wanted:
        span = spans[index]
        basis, parameters = even.penalties[index]
        covariance = cho_solve((factor, False), np.eye(len(roots))[:, span])
        sizes = np.sqrt(covariance[span].diagonal())
        covariance /= sizes
        # How the best coefficients of all blocks follow this block's, and where they start.
        moves = np.linalg.solve(covariance[span] / sizes[:, None], covariance.T).T / sizes
        rest = coef - moves @ coef[span]
        others = roots.copy()
        others[span] = 0.0
        columns = np.vstack([design @ moves, others[:, None] * moves]) @ basis.inverse
        target = np.append(regression.target - design @ rest, -others * rest)
        columns, target, left = Reduced.of(columns, target[:, None], regression.residual_ss)
        own = regression._replace(design=columns, target=target[:, 0], residual_ss=left[0])
        yield index, own, best_penalties(own, [basis], [parameters], enough=np.inf).loss


def _rescaled(shape: PenaltyShape, best: Best) -> PenaltyShape:
    """The shape in coordinates where the penalty is the identity."""
    roots = best.roots()
    change = block_diagonal([np.eye(shape.free), best.directions() / roots])
    inverse = block_diagonal([each.basis.inverse for each in best.penalties])
    return shape._replace(
        working=compact(shape.working @ change),
        user=compact(shape.user @ change),
        measure=roots[:, None] * inverse @ dense(shape.measure),
        graded=False,
    )
