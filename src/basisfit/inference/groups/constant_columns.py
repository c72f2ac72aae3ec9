"""Groups that lack rank only because some columns never vary in them, as in a group of one row.

The minimum-norm solution gives such a column 0, so the stack can solve these groups too.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from basisfit.numerics import Array
from basisfit.solve.unpenalised.rank import TOLERANCE
from basisfit.summary.stack import Stack
from basisfit.summary.thresholds import GROUP_INFLATION

_CONSTANT = (
    TOLERANCE / 8
)  # What the intercept leaves of a unit column. The rank is then in no doubt.
_SAFE = 1e100  # Lengths within this factor of 1 can be squared.


class ConstantColumns(NamedTuple):
    """In `stack`, which has only these `groups`, a further row holds each such column to 0."""

    groups: Array
    stack: Stack
    is_constant: Array  # (groups, width)
    is_undetermined: Array  # Those, and the intercept beside any that is not 0.


def constant_columns(stack: Stack, groups: Array) -> ConstantColumns | None:
    """Of those `groups` whose other columns are clearly independent."""
    model = stack.model
    width = model.width
    if not (len(groups) and model.intercept and model.layout.is_flat):
        return None
    part = stack.taken(groups)
    columns = part.factors[:, :, :width]
    lengths = np.hypot.reduce(columns, axis=1)
    is_constant = np.hypot.reduce(columns[:, 1:], axis=1) <= _CONSTANT * lengths
    is_constant[:, 0] = False
    shifts = part.centres[:, model.layout.variables]
    shifts[:, model.layout.anchored] = 0.0
    values = shifts + columns[:, 0, 1:] / columns[:, 0, :1]
    is_undetermined = is_constant.copy()
    is_undetermined[:, 0] = (is_constant[:, 1:] & (values != 0)).any(axis=1)
    is_safe = ((lengths == 0) | ((lengths > 1 / _SAFE) & (lengths < _SAFE))).all(axis=1)
    holds = is_constant[:, :, None] * np.eye(width, part.factors.shape[2])
    columns *= ~is_constant[:, None]
    factors = np.linalg.qr(np.hstack([part.factors, holds]), mode="r")
    held = replace(part, factors=np.asarray(factors))
    kept = np.flatnonzero((held.inflation < GROUP_INFLATION) & is_safe & is_constant.any(axis=1))
    return ConstantColumns(groups[kept], held.taken(kept), is_constant[kept], is_undetermined[kept])
