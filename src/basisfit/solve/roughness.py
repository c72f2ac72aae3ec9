"""Each term's roughness penalty, put together from those of the features in it."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from basisfit.bases.base import Feature, Monomial
from basisfit.errors import BasisfitError
from basisfit.model.model import Model
from basisfit.numerics import Array

_NULL_SINGULAR_VALUE = 1e-11  # Relative to the largest.


class _Coordinates(NamedTuple):
    """An invertible matrix: `free` unpenalised rows, then a square root of the penalty."""

    matrix: Array
    free: int


class _Margin(NamedTuple):
    """A penalised feature, as one factor of a term."""

    coordinates: _Coordinates
    variables: range
    smooths: bool
    log_widths: Array | None


class RoughTerm(NamedTuple):
    """`measure` @ coef[columns] has `free` unpenalised entries; the others' squares are the penalty."""

    columns: slice
    measure: Array
    free: int
    is_smooth: bool
    widths: Array | None  # The `Roughness.log_widths` of each penalised entry.


def rough_terms(model: Model, sizes: Array) -> list[RoughTerm]:
    """`sizes` is each working column's root mean square, which takes other factors' units out.

    A tensor product's penalty is the sum of its margins', as in Wood (2006), Biometrics 62.
    """
    starts = np.cumsum(model.piece_widths).tolist()
    penalised = [
        margin
        for (feature, _), start in zip(model.features, starts, strict=False)
        if (margin := _margin(feature, start))
    ]
    terms = []
    for term, columns in zip(model.terms, model.term_columns, strict=True):
        margins = [
            margin
            for margin in penalised
            if all(any(v in margin.variables for v in column) for column in term.columns)
        ]
        if not margins or not term.columns:
            continue
        shared = len(margins) > 1
        parts = [_along(margin, term.columns, sizes[columns], shared) for margin in margins]
        measure, free = _summed([rows[free:] for rows, free in parts]) if shared else parts[0]
        widths = None
        if uneven := [margin.log_widths for margin in margins if margin.log_widths is not None]:
            widths = np.resize(0.0 if shared else uneven[0], len(measure) - free)
        is_smooth = any(margin.smooths for margin in margins)
        terms.append(RoughTerm(columns, measure, free, is_smooth, widths))
    return terms


def _margin(feature: Feature, start: int) -> _Margin | None:
    penalties = feature.penalties()
    if not penalties and not feature.smooths:
        return None
    roots = [np.asarray(getattr(penalty, "root", ()), np.float64) for penalty in penalties]
    if not roots or not all(
        root.shape[1:] == (feature.size,) and np.isfinite(root).all() and root.any()
        for root in roots
    ):
        raise BasisfitError(
            f"{type(feature).__name__}.penalties must return a list of Roughness(root), where each "
            f"root is a finite matrix of {feature.size} columns that is not all 0."
        )
    first, *others = penalties
    if others or first.free is None:
        coordinates = _summed(roots)
    else:
        coordinates = _Coordinates(np.vstack([first.free, first.root]), len(first.free))
    variables = range(start, start + feature.size)
    return _Margin(coordinates, variables, feature.smooths, None if others else first.log_widths)


def _along(margin: _Margin, columns: list[Monomial], sizes: Array, shared: bool) -> _Coordinates:
    """The margin's roughness within each group of columns that share their other factors."""
    groups = defaultdict(list)
    for index, column in enumerate(columns):
        at = next(position for position, v in enumerate(column) if v in margin.variables)
        groups[column[:at] + column[at + 1 :]].append(index)
    matrix, free = margin.coordinates
    rows = np.zeros((len(groups), len(matrix), len(columns)))
    for block, (others, members) in zip(rows, groups.items(), strict=True):
        if len(members) != len(matrix):  # The feature is multiplied by itself: use a ridge.
            return _Coordinates(np.diag(sizes + (sizes == 0)), 0)
        size = np.sqrt(np.square(sizes if shared else sizes[members]).sum()) if others else 1.0
        block[:, members] = matrix * (size or 1.0)
    return _Coordinates(np.vstack([*rows[:, :free], *rows[:, free:]]), free * len(groups))


def _summed(roots: list[Array]) -> _Coordinates:
    """The eigenvectors of the penalties' sum, with its null space first."""
    _, singular, right = np.linalg.svd(np.vstack(roots), full_matrices=True)
    singular = np.pad(singular, (0, len(right) - len(singular)))[::-1]
    free = int((singular < _NULL_SINGULAR_VALUE * singular[-1]).sum())
    singular[:free] = 1.0
    return _Coordinates(singular[:, None] * right[::-1], free)
