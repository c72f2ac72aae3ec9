"""The natural penalty of terms that hold splines."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from basisfit.bases.spline import Spline
from basisfit.model.model import Model
from basisfit.numerics import Array


class RoughTerm(NamedTuple):
    """K @ coef[columns] has `free` entries that cost nothing, then entries whose squares are the penalty."""

    columns: slice
    measure: Array
    free: int
    is_smooth: bool
    widths: (
        Array | None
    )  # Where knots are very uneven: the logarithm of each penalty's stretch of x.


def rough_terms(model: Model, sizes: Array) -> list[RoughTerm]:
    """`sizes` is each working column's root mean square, which takes other factors' units out."""
    starts = np.cumsum(model.piece_widths).tolist()
    splines = [
        (feature, range(start, start + feature.size))
        for (feature, _), start in zip(model.features, starts, strict=False)
        if isinstance(feature, Spline)
    ]
    terms = []
    for term, columns in zip(model.terms, model.term_columns, strict=True):
        inside = [
            (f, span) for f, span in splines if all(any(v in span for v in c) for c in term.columns)
        ]
        if inside and term.columns:
            parts = [
                _along(feature, span, term.columns, sizes[columns], len(inside) > 1)
                for feature, span in inside
            ]
            measure, free = (
                parts[0] if len(parts) == 1 else _summed([rows[free:] for rows, free in parts])
            )
            terms.append(
                RoughTerm(
                    columns,
                    measure,
                    free,
                    any(feature.smooths for feature, _ in inside),
                    _widths([f for f, _ in inside], len(measure) - free),
                )
            )
    return terms


def _widths(splines: list[Spline], count: int) -> Array | None:
    gaps = [np.diff(spline.knots) for spline in splines]
    if all(each.max() <= max(0.1 * each.sum(), 2.5 * each.mean()) for each in gaps):
        return None
    if len(splines) > 1 or splines[0].degree != 3:
        return np.zeros(count)
    logs = np.log(np.convolve(np.pad(gaps[0], 2, mode="edge"), [1, 2, 2, 1], mode="valid"))
    return np.resize(logs - np.median(logs), count)


def _along(
    spline: Spline, variables: range, columns: list[tuple[int, ...]], sizes: Array, shared: bool
) -> tuple[Array, int]:
    """The spline's roughness within each group of columns that share their other factors."""
    groups = defaultdict(list)
    for index, column in enumerate(columns):
        at = next(position for position, v in enumerate(column) if v in variables)
        groups[column[:at] + column[at + 1 :]].append(index)
    root, free = spline.roughness()
    rows = np.zeros((len(groups), len(root), len(columns)))
    for block, (others, members) in zip(rows, groups.items(), strict=True):
        if len(members) != len(root):  # The spline is multiplied by itself.
            return np.diag(sizes + (sizes == 0)), 0
        size = np.sqrt(np.square(sizes if shared else sizes[members]).sum()) if others else 1.0
        block[:, members] = root * (size or 1.0)
    return np.vstack([*rows[:, :free], *rows[:, free:]]), free * len(groups)


def _summed(roots: list[Array]) -> tuple[Array, int]:
    _, singular, right = np.linalg.svd(np.vstack(roots), full_matrices=True)
    singular = np.pad(singular, (0, len(right) - len(singular)))[::-1]
    free = int((singular < 1e-11 * singular[-1]).sum())
    singular[:free] = 1.0
    return singular[:, None] * right[::-1], free
