"""An automatic degree for many groups of one input and one target, by the evidence."""

import numpy as np

from basisfit.io.rows import Tally
from basisfit.model.conversion import shifted_by
from basisfit.model.design import Design
from basisfit.numerics import Array
from basisfit.solve.choice.criteria import Scores, tie_margin
from basisfit.solve.choice.evidence import g_prior_evidence
from basisfit.solve.choice.pinning import CALM
from basisfit.solve.choice.widening import excess_variance, widening
from basisfit.solve.groups.solved import Solved, shrunk
from basisfit.solve.unpenalised.rank import TOLERANCE
from basisfit.summary.stack import Stack
from basisfit.summary.thresholds import GROUP_INFLATION

SURELY_CALM = 0.8 * CALM**2  # In leverage, at fewer probes than `Pinning` has.
_PROBES = 41
_MOST_INFLATION = 1e11  # Powers about one centre then still give a degree's evidence to 4 digits.


def best_degree(stack: Stack, *, known_noise: bool) -> Solved:
    """Groups stand where a single fit has its targets, in arrays of (degrees, groups)."""
    model = stack.model
    width = model.width
    tally = Tally(*stack.tallies.T)
    sizes = np.arange(1, width + 1)[:, None]
    lengths = np.square(stack.factors[:, :width, :width]).sum(axis=1)
    # Of the leading columns, which alone decide a lower degree.
    inflation = np.sqrt(np.einsum("gjk,gj->kg", np.square(stack.roots), lengths).cumsum(axis=0))
    trusted = inflation < _MOST_INFLATION
    last = trusted.sum(axis=0) - 1
    each = np.arange(len(last))
    # The others must be dependent, for want of rows or of distinct values.
    ends = ~(inflation[np.minimum(last + 1, width - 1), each] < 1 / TOLERANCE)
    is_whole = (last + 1 >= np.minimum(width, tally.n)) | (
        ends & (inflation[last, each] < GROUP_INFLATION)
    )

    squares = np.square(stack.factors[:, :, width].T)
    rss = squares[:0:-1].cumsum(axis=0)[::-1]
    known = np.ones(len(last)) if known_noise else None
    evidence = g_prior_evidence(rss, rss[0] - rss, sizes, tally, True, known)
    losses = np.where(trusted & (tally.n + known_noise > sizes), -evidence, np.inf)
    least = losses.min(axis=0)
    best = (losses <= least + tie_margin(least)).argmax(axis=0)
    is_sound = is_whole & np.isfinite(least) & (inflation[best, each] < GROUP_INFLATION)
    is_exact = trusted & (tally.n > sizes) & (rss <= stack.rounding_squares()[:, 0])
    is_sound &= ~is_exact.any(axis=0)

    excess = np.zeros(len(last))
    edf = np.minimum(sizes, last + 1)
    rms = np.sqrt(np.take_along_axis(rss, edf - 1, 0) / tally.weight)
    for degree in np.unique(best).tolist():
        found = excess_variance(Scores(losses, evidence, rms, None, edf), degree, tally, known, 0)
        excess[best == degree] = found[best == degree]

    kept = (sizes <= best + 1).T[..., None]
    roots = np.where(kept.mT, stack.roots, 0.0)
    to_user = shifted_by(model, stack.centres)
    solved = shrunk(stack, to_user, roots, stack.factors[:, :width, width:], kept * 1.0)
    solved = solved._replace(
        variances=np.where(kept, solved.variances, np.nan), widening=widening([excess])[:, None]
    )
    return solved.taken(is_sound & _is_calm(stack, roots))


def _is_calm(stack: Stack, roots: Array) -> Array:
    """Whether the curve is nowhere far less certain than at its ends."""
    x = np.linspace(stack.ranges[:, 0, 0], stack.ranges[:, 1, 0], _PROBES, axis=1)
    centres = stack.centres[:, : stack.variables].repeat(_PROBES, axis=0).T
    columns = Design.raw(stack.model).columns(x.reshape(-1, 1), None, centres)
    leverage = np.square(columns.reshape(len(x), _PROBES, -1) @ roots).sum(axis=2)
    return leverage.max(axis=1) <= SURELY_CALM * leverage[:, [0, -1]].max(axis=1)
