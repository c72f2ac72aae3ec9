"""Smooths as format 1 penalised them. Its groups and their smooths are solved again on loading.

Each term had one strength and one tilt. Where knots were very uneven, the tilt weighted the
roughness along x by the knots' spacing.
"""

from collections.abc import Sequence

import numpy as np

from basisfit.bases.base import Feature
from basisfit.bases.spline import Smooth, Spline
from basisfit.numerics import Array
from basisfit.solve.smoothing.tilt import PenaltyBasis

# Knots are very uneven where an interval passes both of these.
_UNEVEN_OF_RANGE = 0.1
_UNEVEN_OF_MEAN = 2.5
_SPACING_POWER = 3


def is_of_format_1(features: Sequence[Feature]) -> bool:
    return any(isinstance(each, Smooth) and not each.centred for each in features)


def log_spacing(features: Sequence[Feature], size: int) -> Array | None:
    """For each penalised entry of a term of these features; None unless knots are very uneven."""
    for spline in (each for each in features if isinstance(each, Spline)):
        gaps = np.diff(spline.breakpoints())
        if gaps.max() <= max(_UNEVEN_OF_RANGE * gaps.sum(), _UNEVEN_OF_MEAN * gaps.mean()):
            continue
        if len(features) > 1 or spline.degree != 3:
            return np.zeros(size)
        logs = np.log(np.convolve(np.pad(gaps, 2, mode="edge"), [1, 2, 2, 1], mode="valid"))
        return np.resize(logs - np.median(logs), size)
    return None


def tilted_by_spacing(basis: PenaltyBasis, spacing: Array | None) -> PenaltyBasis:
    if spacing is None:
        return basis
    if spacing.any():
        basis = basis._replace(directions=np.eye(len(spacing)), inverse=np.eye(len(spacing)))
    return basis._replace(log_roughness=_SPACING_POWER * spacing)
