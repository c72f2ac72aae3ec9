"""Where the iterations start: from a sample, and from targets that no outlier can overflow."""

import numpy as np

from basisfit.io.rows import Block, Source
from basisfit.io.sampling import sample_of
from basisfit.numerics import Array
from basisfit.numerics.linalg import column_squares
from basisfit.solve.methods.m_estimate.iteration import (
    Coordinates,
    Iteration,
    MEstimate,
    rounding_of,
)
from basisfit.solve.methods.m_estimate.losses import Bisquare
from basisfit.solve.methods.m_estimate.residuals import ResidualRows
from basisfit.solve.methods.s_estimate import BREAKDOWN_TUNING, PenaltyRows, s_estimate
from basisfit.solve.passes import clipped
from basisfit.summary.products import weighted_rows

SAMPLE_ROWS = 2000
ROUGHLY = 1e-3  # A tolerance, in scales.
_VERY_ROUGHLY = 1e-2
_ROWS_PER_COLUMN = 20
_AMPLE_ROWS_PER_COLUMN = 100  # With fewer, the sample's own error adds over 2% to the scale.
_LEAST_ROWS_PER_COLUMN = 3
_SAMPLE_ENTRIES = 2_000_000
_WILD = 1000  # Median deviations of the targets.
_LONELY = 0.15  # The leverage of a row in a level of under seven.
_UNSEEN = 1e-11  # Of a singular value, relative to the largest.


def tamed(source: Source, sample: Block) -> Source:
    """With wild targets, such as a code of 1e37 for "missing", brought near enough to keep digits."""
    centre = np.median(sample.y) if len(sample.y) else 0.0
    deviations = np.abs(sample.y - centre)
    if not deviations.any():
        return source
    reach = _WILD * np.median(deviations[deviations > 0])
    return clipped(source, centre - reach, centre + reach)


def enough_rows(source: Source, sample: Block, n: int, width: int) -> Block:
    """`sample`, or a larger one where it has too few usable rows for `width` columns."""
    affordable = max(_SAMPLE_ENTRIES // width, _LEAST_ROWS_PER_COLUMN * width)
    wanted = min(max(SAMPLE_ROWS // 2, min(_ROWS_PER_COLUMN * width, affordable)), n)
    size = SAMPLE_ROWS
    while len(sample.x) < wanted:
        size *= 2
        sample = sample_of(source, size).clean()
    return sample


def s_start(convex: Iteration, coords: Coordinates, sample: Block) -> MEstimate:
    """The S-estimate of the sample, with the scale of its residuals on all the rows."""
    summary = coords.solution.summary
    columns, targets = weighted_rows(sample, summary.design, summary.offset)
    is_whole = len(targets) == convex.n
    # The columns take the raw targets, not residuals from a fit that outliers may have spoilt.
    origin = np.linalg.lstsq(coords.root, -coords.solution.working[:, 0], rcond=None)[0]
    coords = coords.moved(origin)
    targets -= columns @ coords.solution.working
    columns = columns @ coords.root
    root_share = np.sqrt(len(targets) / convex.n)
    found = s_estimate(
        columns,
        targets[:, 0],
        tolerance=ROUGHLY**2 if is_whole else _VERY_ROUGHLY,
        penalty=PenaltyRows(*(each * root_share for each in coords.penalty)),
        edf=coords.edf,
    )
    coords = coords.moved(found.coef)
    least = max(convex.least_scale, rounding_of(coords.solution))
    if is_whole:
        return MEstimate(coords, max(found.scale, least))
    if (rare := _rarely_seen(columns)).size:
        coords = coords.moved_as(convex.settled(coords.within(rare), ROUGHLY).coords)

    def scale_at(coords: Coordinates, guess: float) -> float:
        residuals = ResidualRows.of(convex.source, coords.solution)
        return residuals.breakdown_scale(convex.n, coords.edf, guess, least)

    scale = scale_at(coords, found.scale)
    if len(targets) < _AMPLE_ROWS_PER_COLUMN * coords.edf:
        descent = convex._replace(psi=Bisquare(BREAKDOWN_TUNING), scale=scale)
        coords = descent.settled(coords, _VERY_ROUGHLY).coords
        scale = scale_at(coords, scale)
    return MEstimate(coords, scale)


def _rarely_seen(columns: Array) -> Array:
    """The directions that rest on a few rows of the sample or none, such as those of rare levels."""
    left, singular, _ = np.linalg.svd(columns, full_matrices=False)
    leverage = column_squares(left[:, singular > _UNSEEN * singular.max(initial=0.0)].T)
    triangle = np.linalg.qr(columns * (leverage < _LONELY)[:, None], mode="r")
    _, singular, right = np.linalg.svd(triangle)
    return right[np.count_nonzero(singular > _UNSEEN * singular.max(initial=0.0)) :].T
