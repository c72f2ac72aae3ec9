"""Each term's roughness penalty, put together from those of the features in it."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from basisfit.bases.base import Feature, Monomial
from basisfit.errors import BasisfitError
from basisfit.model.model import Model
from basisfit.numerics import Array
from basisfit.solve.smoothing import format_1

_NULL_SINGULAR_VALUE = 1e-11  # Relative to the largest.
_NULL_LOADING = 1e-13  # Of loadings that sum to 1.
_OFF_DIAGONAL = 1e-7


class PenaltyBlock(NamedTuple):
    """A run of a smooth's penalised entries u, which shares no strength with any other.

    With `loadings`, (size, strengths), the penalty is the sum of (loadings @ strengths) * u².
    Without, it is one curve's: it has one strength, and REML may reshape it.
    """

    size: int
    loadings: Array | None = None
    widths: Array | None = None  # The `Roughness.log_widths`, which repeat for each copy.
    walk: Array | None = None  # Likewise the `Roughness.walk`.
    old_spacing: Array | None = None  # See `format_1.log_spacing`.


class _Coordinates(NamedTuple):
    """An invertible matrix: `free` unpenalised rows, then a square root of the penalty."""

    matrix: Array
    free: int
    loadings: Array | None = None  # As in `PenaltyBlock`.


class _Margin(NamedTuple):
    """A penalised feature, as one factor of a term."""

    coordinates: _Coordinates
    variables: range
    feature: Feature
    log_widths: Array | None
    walk: Array | None


class RoughTerm(NamedTuple):
    """`measure` @ coef[columns] has `free` unpenalised entries; the others' squares are the penalty."""

    columns: slice
    measure: Array
    free: int
    is_smooth: bool
    blocks: tuple[PenaltyBlock, ...]  # The penalised entries, in order. Only a smooth's are heeded.


def rough_terms(model: Model, sizes: Array) -> list[RoughTerm]:
    """`sizes` is each working column's root mean square, which takes other factors' units out.

    A tensor product's penalty is the sum of its margins', each with a strength,
    as in Wood (2006), Biometrics 62.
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
        roots = [part.matrix[part.free :] for part in parts]
        measure, free, loadings = _jointly(roots) if shared else parts[0]
        is_curve = not shared and loadings is None and free > 0
        along = (margins[0].log_widths, margins[0].walk) if is_curve else ()
        is_smooth = any(margin.feature.smooths for margin in margins)
        block = PenaltyBlock(len(measure) - free, loadings, *along)
        if format_1.is_of_format_1(features := [margin.feature for margin in margins]):
            block = PenaltyBlock(block.size, old_spacing=format_1.log_spacing(features, block.size))
        terms.append(RoughTerm(columns, measure, free, is_smooth, (block,)))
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
        coordinates = _jointly(roots)
    else:
        matrix = np.vstack([first.free, first.root])
        coordinates = _Coordinates(matrix, len(first.free), first.loadings)
    variables = range(start, start + feature.size)
    along = (None, None) if others or first.free is None else (first.log_widths, first.walk)
    return _Margin(coordinates, variables, feature, *along)


def _along(margin: _Margin, columns: list[Monomial], sizes: Array, shared: bool) -> _Coordinates:
    """The margin's roughness within each group of columns that share their other factors."""
    groups = defaultdict(list)
    for index, column in enumerate(columns):
        at = next(position for position, v in enumerate(column) if v in margin.variables)
        groups[column[:at] + column[at + 1 :]].append(index)
    matrix, free, loadings = margin.coordinates
    rows = np.zeros((len(groups), len(matrix), len(columns)))
    for block, (others, members) in zip(rows, groups.items(), strict=True):
        if len(members) != len(matrix):  # The feature is multiplied by itself: use a ridge.
            return _Coordinates(np.diag(sizes + (sizes == 0)), 0)
        size = np.sqrt(np.square(sizes if shared else sizes[members]).sum()) if others else 1.0
        block[:, members] = matrix * (size or 1.0)
    if loadings is not None:
        loadings = np.tile(loadings, (len(groups), 1))
    return _Coordinates(np.vstack([*rows[:, :free], *rows[:, free:]]), free * len(groups), loadings)


def _jointly(roots: list[Array]) -> _Coordinates:
    """Coordinates in which the penalties' sum is the identity, and each of them is diagonal.

    Any two penalties have such coordinates, as have a product's margins and penalties on separate
    weights. Where there are none, the sum is left with one strength.
    """
    matrix, free, _ = summed = _summed(roots)
    if len(roots) == 1:
        return summed
    inverse = matrix[free:].T / np.square(matrix[free:]).sum(axis=1)  # Its rows are orthogonal.
    shares = [part.T @ part for part in (root @ inverse for root in roots)]
    # Incommensurate weights, so that no two unlike directions share an eigenvalue.
    axes = np.linalg.eigh(sum(np.exp(k / len(roots)) * each for k, each in enumerate(shares)))[1]
    rotated = axes.T @ np.array(shares) @ axes
    if np.abs(np.triu(rotated, 1)).max() > _OFF_DIAGONAL:
        return summed
    loadings = rotated.diagonal(axis1=1, axis2=2).T
    loadings = np.where(loadings > _NULL_LOADING, loadings, 0.0)
    return _Coordinates(np.vstack([matrix[:free], axes.T @ matrix[free:]]), free, loadings)


def _summed(roots: list[Array]) -> _Coordinates:
    """The eigenvectors of the penalties' sum, with its null space first."""
    _, singular, right = np.linalg.svd(np.vstack(roots), full_matrices=True)
    singular = np.pad(singular, (0, len(right) - len(singular)))[::-1]
    free = int((singular < _NULL_SINGULAR_VALUE * singular[-1]).sum())
    singular[:free] = 1.0
    return _Coordinates(singular[:, None] * right[::-1], free)
