"""What a penalty measures: the reported coefficients, or each term's natural size."""

from itertools import product
from math import prod
from typing import NamedTuple

import numpy as np

from basisfit.model.contrasts import Contrasts, user_contrasts, working_contrasts
from basisfit.model.conversion import (
    Matrix,
    change_of_design,
    compact,
    dense,
    from_entries,
    identity,
    to_user,
)
from basisfit.model.design import Design
from basisfit.model.layout import ANCHORED
from basisfit.model.nodes import Nodes
from basisfit.numerics import Array
from basisfit.numerics.linalg import inverse_norm, nonzero, norms
from basisfit.solve.penalised.overlap import repeated_directions
from basisfit.solve.penalised.roughness import PenaltyBlock, RoughTerm, rough_terms
from basisfit.solve.solution import Undetermined
from basisfit.solve.unpenalised.minimum_norm import find_undetermined
from basisfit.solve.unpenalised.rank import rank_of
from basisfit.summary.summary import Reduced, Summary

_LEAST_BUMP_SCALE = 0.03  # Relative to the largest standard deviation in its term.
_MOST_GRADED_COLUMNS = 128
_CLEARLY_INDEPENDENT = 1e4  # Of 1 / (least singular value) of unit columns.
_UNPENALISED = -1
_SHARED = 0  # The penalty on all but the smooths, whose own are numbered from 1.


class PenaltyShape(NamedTuple):
    """Coefficients are `working` @ u, or `user` @ u, and the penalty is strength * |u[free:]|²."""

    working: Matrix
    user: Matrix
    free: int
    measure: Matrix | None  # u[free:] from working coefficients; None where u is the user's.
    graded: bool  # Raw powers make rows and columns of hugely different sizes.
    # The smooths', which end u. All before them share one strength.
    blocks: tuple[PenaltyBlock, ...] = ()
    undetermined: Undetermined | None = None  # Free directions that were left out as dependent.
    has_units: bool = False  # Despite its `measure`, u is in the user's own units.

    def all_blocks(self) -> tuple[PenaltyBlock, ...]:
        """Every penalised entry's block. What is no smooth's comes first, and keeps its shape."""
        shared = self.working.shape[1] - self.free - sum(block.size for block in self.blocks)
        return (PenaltyBlock(shared, np.ones((shared, 1))), *self.blocks) if shared else self.blocks

    def count_strengths(self) -> int:
        blocks = self.all_blocks()
        return sum(1 if each.loadings is None else each.loadings.shape[1] for each in blocks)


def on_coefficients(design: Design, penalize_intercept: bool) -> PenaltyShape:
    """Ridge regression on the reported coefficients (Hoerl and Kennard, 1970)."""
    model = design.model
    free = int(model.intercept and not penalize_intercept)
    working = change_of_design(design, Design.raw(model))
    shape = PenaltyShape(working, identity(model.width), free, None, bool(model.layout.curved))
    if (contrasts := user_contrasts(model)) is None:
        return shape
    return shape._replace(
        working=working @ contrasts.matrix,
        user=contrasts.matrix,
        measure=(contrasts.inverse @ to_user(design))[free:],
        has_units=True,
    )


def natural(summary: Summary, *, smooths_only: bool = False) -> PenaltyShape:
    """Orthonormal polynomials on the mapped range, roughness, and other columns at unit variance.

    None of these depends on units or origins. Each smooth has a strength of its own.
    """
    design = summary.design
    factor = summary.reduced.factor
    is_plain = smooths_only and _is_wide_and_plain(summary)
    if contrasts := None if is_plain else working_contrasts(design):
        factor = factor @ contrasts.matrix
    pooled = contrasts.pooled if contrasts else np.asarray
    width = design.model.width
    free = int(design.model.intercept)
    diagonal = np.arange(width)
    flat = design.model.layout.is_flat
    if flat:
        directions = identity(width)
        normalised = diagonal < free
    else:
        directions, normalised = _orthogonal_products(summary)
    root_weight = np.sqrt(summary.tally.weight)
    deviations = pooled(norms((factor if flat else factor @ directions)[free:], 0)) / root_weight
    for term, columns in zip(design.model.terms, design.model.term_columns, strict=True):
        # A bump that no row reaches would be blown up to unit variance, and ruin predictions there.
        if term.is_bounded and term.columns:
            least = _LEAST_BUMP_SCALE * deviations[columns].max()
            deviations[columns] = np.maximum(deviations[columns], least)
    scales = np.where(normalised, 1.0, nonzero(deviations))
    directions = directions @ from_entries(width, diagonal, diagonal, 1 / scales)
    graded = bool(design.model.layout.curved) and width <= _MOST_GRADED_COLUMNS
    sizes = pooled(norms(factor, 0)) / root_weight if design.model.features else None
    if sizes is not None and (rough := rough_terms(design.model, sizes)):
        penalty = _with_roughness(
            summary, dense(directions), rough, smooths_only, contrasts, is_plain=is_plain
        )
        return penalty._replace(graded=graded)
    scaling = from_entries(width, diagonal, diagonal, scales)
    measure = scaling if flat else np.linalg.inv(dense(directions))
    if contrasts:
        directions = contrasts.matrix @ directions
        measure = measure @ contrasts.inverse
    return PenaltyShape(directions, to_user(design) @ directions, free, measure[free:], graded)


def _is_wide_and_plain(summary: Summary) -> bool:
    """Whether it has many columns, clearly independent, and no products.

    Beside smooths the others are then free in any contrasts, and none has to be left out.
    """
    model = summary.design.model
    if model.width <= _MOST_GRADED_COLUMNS or not (model.intercept and model.layout.is_flat):
        return False
    factor = summary.reduced.factor
    return inverse_norm(factor / nonzero(norms(factor, 0))) < _CLEARLY_INDEPENDENT


def _with_roughness(
    summary: Summary,
    directions: Array,
    rough: list[RoughTerm],
    smooths_only: bool,
    contrasts: Contrasts | None,
    *,
    is_plain: bool,
) -> PenaltyShape:
    """The mixed-model form, with unpenalised directions first (Ruppert, Wand and Carroll, 2003)."""
    model = summary.design.model
    owners = np.full(model.width, _UNPENALISED if smooths_only else _SHARED)  # Of each direction.
    owners[: model.intercept] = _UNPENALISED
    for number, term in enumerate(rough, start=1):
        sizes = norms(term.measure, 1)
        directions[:, term.columns] = 0.0
        directions[term.columns, term.columns] = (
            np.linalg.inv(term.measure / sizes[:, None]) / sizes
        )
        if term.is_smooth:
            owners[term.columns] = number
        owners[term.columns][: term.free] = _UNPENALISED
    directions = compact(contrasts.matrix @ directions if contrasts else directions)
    repeats = repeated_directions(summary, directions, rough)
    order = np.argsort(owners, kind="stable")
    directions = directions[:, order]
    free = int((owners == _UNPENALISED).sum())
    measure = _last_rows_of_inverse(directions, free)
    directions = directions[:, np.flatnonzero(~np.isin(order, repeats))]
    free -= len(repeats)
    conversion = to_user(summary.design)
    factor, targets, residual_ss = summary.reduced
    undetermined = None
    if free and not is_plain:
        rank = rank_of(
            Reduced.of(factor @ directions[:, :free], targets.copy(), residual_ss), model.intercept
        )
        if rank.pivoted is not None:
            found = find_undetermined(
                summary, rank.pivoted, rank.lengths, conversion @ directions[:, :free]
            )
            undetermined = found._replace(probes=directions[:, :free] @ found.probes)
            directions = directions[
                :, np.delete(np.arange(directions.shape[1]), rank.pivoted.dependent)
            ]
            free = len(rank.pivoted.basic)
    return PenaltyShape(
        working=directions,
        user=compact(conversion @ directions),
        free=free,
        measure=measure,
        graded=False,
        blocks=tuple(each for term in rough if term.is_smooth for each in term.blocks if each.size),
        undetermined=undetermined,
    )


def _last_rows_of_inverse(matrix: Matrix, first: int) -> Array:
    if isinstance(matrix, np.ndarray):
        return np.linalg.inv(matrix)[first:]
    from scipy.sparse.linalg import splu

    width = matrix.shape[0]
    return splu(matrix.T.tocsc()).solve(np.eye(width, width - first, -first)).T


def _orthogonal_products(summary: Summary) -> tuple[Matrix, Array]:
    """Each column with Legendre polynomials and centred variables for its factors.

    Also, which columns are of unit size already.
    """
    design = summary.design
    top = summary.reduced.factor[0]  # With an intercept, proportional to the columns' means.
    model = design.model
    columns = model.layout.column_factors
    place = {factors: column for column, factors in reversed(list(enumerate(columns)))}
    tables = {
        factors[0][0]: np.array([[1.0, -top[column] / top[0]], [0.0, 1.0]])
        for factors, column in place.items()
        if model.intercept and len(factors) == 1 and factors[0][0] not in design.nodes
    }
    legendre = {
        v for v in design.nodes if v < len(model.inputs) and np.ptp(summary.ranges()[:, v]) > 0
    }
    tables |= {v: _legendre(design.nodes[v], *summary.ranges()[:, v]) for v in legendre}
    entries = []
    normalised = []
    for column, factors in enumerate(columns):
        degrees = {v: level + 1 for v, level in factors if v in tables and level != ANCHORED}
        for lower in product(*(range(degree + 1) for degree in degrees.values())):
            kept = dict(zip(degrees, lower, strict=True))
            part = tuple((v, level) for v, level in factors if level < kept.get(v, level + 1))
            if part in place:
                value = prod(tables[v][kept[v], degree] for v, degree in degrees.items())
                entries.append((column if part == factors else place[part], column, value))
        normalised.append(all(v in legendre and level != ANCHORED for v, level in factors))
    return from_entries(model.width, *map(np.array, zip(*entries, strict=True))), np.array(
        normalised
    )


def _legendre(nodes: Nodes, low: float, high: float) -> Array:
    """Column m holds the Newton coefficients of the orthonormal polynomial of degree m."""
    size = len(nodes.points)
    half = (high - low) / 2
    # Multiplies a polynomial by t, which is x mapped to [-1, 1].
    times_t = np.diag((np.array(nodes.points) - low) / half - 1)
    times_t += np.diag(1 / half / np.array(nodes.scales), -1)
    table = np.eye(size)
    for m in range(1, size):  # Bonnet's recurrence.
        table[:, m] = (
            (2 * m - 1) * times_t @ table[:, m - 1] - (m - 1) * table[:, max(m - 2, 0)]
        ) / m
    return table * np.sqrt(2 * np.arange(size) + 1)
