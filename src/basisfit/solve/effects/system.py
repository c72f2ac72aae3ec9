"""The normal equations of the levels, (D'WD + ridge) a = D'W v, for many columns v at once.

The largest factor's block is diagonal, and is eliminated exactly. What is left is its Schur
complement S, over the other factors' levels. Random intercepts need its determinant, so they factor
it. Fixed effects use conjugate gradients: first on the rows alone, which suits levels that are well
connected; and if that is slow, on S itself, preconditioned by its factor or else by a forest.
"""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from basisfit.errors import BasisfitError, listing
from basisfit.numerics import Array
from basisfit.solve.effects.factorisation import (
    MOST_ENTRIES,
    CholeskyFactor,
    Ordering,
    forest_solver,
)
from basisfit.solve.effects.incidence import Incidence
from basisfit.solve.effects.links import Link
from basisfit.solve.passes import NotConverged

_TOLERANCE = 2e-14  # Of the residual, against the column's own length.
_QUICK_TOLERANCE = 1e-12  # Where few steps suffice, the error is no larger than the residual.
_ROUNDING_FLOOR = 1e-10  # Below this, a residual that grows again has met rounding.
_REGROWTH = 100.0
_QUICK_STEPS = 30
_MOST_STEPS = 50_000
_JITTER = 1e-12  # Of the diagonal. Three factors can be dependent in ways that no pair shows.
_MOST_SCHUR_ENTRIES = 50_000_000
_EXACT_ROOT_ENTRIES = 1_000_000
_SKETCH_COLUMNS = (8, 64)

_FIRST = slice(1)
_OTHERS = slice(1, None)
_ALL = slice(None)

_Product = Callable[[Array], Array]


class EffectCovariance(NamedTuple):
    """The sum of a row's effects has the variance Σ diagonal + |Σ root|² over its slots, at unit noise."""

    diagonal: Array
    root: Array
    is_exact: bool


def reciprocal(values: Array) -> Array:
    """With 0 for the slots that have no weight."""
    return np.divide(1.0, values, out=np.zeros(len(values)), where=values > 0)


def too_little_noise() -> NotConverged:
    return NotConverged(
        "The random intercepts leave almost no noise, so their variances cannot be estimated. "
        "Absorb them as fixed effects, as in y ~ x | a + b."
    )


class System:
    """What both kinds share."""

    def __init__(self, incidence: Incidence, ridge: Array) -> None:
        self.incidence = incidence
        self.ridge = ridge
        self.first = incidence.spans[0].stop
        self.rest = incidence.size - self.first
        self.inverse = reciprocal((incidence.weights + ridge)[: self.first])[:, None]
        self.is_small = incidence.size * self.rest <= _EXACT_ROOT_ENTRIES

    def solve(self, sums: Array, lengths: Array) -> Array:
        """`lengths` are those of the columns v."""
        raise NotImplementedError

    def covariance(self) -> EffectCovariance:
        raise NotImplementedError

    def _schur(self) -> sparse.csr_array | None:
        """None where it might be too large."""
        between, among = self.incidence.pairs
        if min(np.square(np.diff(between.indptr), dtype=float).sum(), self.rest**2) > (
            _MOST_SCHUR_ENTRIES
        ):
            return None
        ridge = sparse.diags_array(self.ridge[self.first :])
        return (
            among + ridge - between.T @ (sparse.diags_array(self.inverse[:, 0]) @ between)
        ).tocsr()

    def _by_blocks(self, sums: Array, solve_rest: _Product) -> Array:
        own = self.inverse * sums[: self.first]
        if not self.rest:
            return own
        between, _ = self.incidence.pairs
        others = solve_rest(sums[self.first :] - between.T @ own)
        return np.vstack([own - self.inverse * (between @ others), others])

    def _covariance_by(self, factor: CholeskyFactor | None) -> EffectCovariance:
        """A root of S⁻¹ is kept whole if it is small, and else as a count sketch (Charikar, 2002)."""
        own = np.append(self.inverse, np.zeros(self.rest))
        if factor is None:
            return EffectCovariance(own, np.empty((len(own), 0)), not self.rest)
        width = self.rest
        if not self.is_small:
            width = min(width, int(np.clip(2 * _EXACT_ROOT_ENTRIES // len(own), *_SKETCH_COLUMNS)))
        levels = np.arange(self.rest)
        noise = np.zeros((self.rest, width))
        noise[levels, levels % width] = np.random.default_rng(0).choice([-1.0, 1.0], self.rest)
        root = factor.solve_root(noise)
        root = np.vstack([-self.inverse * (self.incidence.pairs[0] @ root), root])
        return EffectCovariance(own, root, width == self.rest)


class RandomSystem(System):
    """Each factor's ridge is the noise's variance over its own."""

    def __init__(self, incidence: Incidence, ratios: Array, ordering: Ordering | None) -> None:
        super().__init__(incidence, np.repeat(1 / ratios, incidence.terms.sizes))
        self.ratios = ratios
        self.ordering = ordering
        self.factor = None
        # Of the rows' covariance, less that of the weights.
        self.log_determinant = float(np.log1p(ratios[0] * incidence.weights[: self.first]).sum())
        if not self.rest:
            return
        schur = self._schur()
        if schur is not None and ordering is None:
            self.ordering = Ordering.of(schur, incidence.terms.sizes[1])
        if schur is None or self.ordering is None or self.ordering.entries > MOST_ENTRIES:
            raise BasisfitError(
                f"The random intercepts of {listing(incidence.terms.names)} cross in too many ways: "
                f"their factor could pass the limit of {MOST_ENTRIES:,} entries, which allows about "
                "6,000 freely crossed levels beside the largest factor's. Absorb them as fixed "
                "effects, as in y ~ x | a + b."
            )
        self.factor = self.ordering.factor(schur)
        if self.factor is None:
            raise too_little_noise()
        shares = np.sort(self.factor.pivots) / np.sort(self.ridge[self.first :])
        self.log_determinant += float(np.log(shares).sum())

    def solve(self, sums: Array, lengths: Array | None = None) -> Array:
        return self._by_blocks(sums, self.factor.solve if self.factor else np.copy)

    def covariance(self) -> EffectCovariance:
        """A slot without rows has its prior's variance, whatever a sketch would make of it."""
        own, root, is_exact = self._covariance_by(self.factor)
        empty = self.incidence.counts == 0
        root[empty] = 0.0
        return EffectCovariance(np.where(empty, 1 / self.ridge, own), root, is_exact)


class FixedSystem(System):
    def __init__(self, incidence: Incidence, links: list[Link]) -> None:
        super().__init__(incidence, np.zeros(incidence.size))
        self._links = links
        self._is_slow = self.is_small
        # A level that is alone in its connected set adds nothing to the factor that is nested in it.
        self._scales = reciprocal(incidence.weights)
        for span, link in zip(incidence.spans[1:], links, strict=True):
            sets = link.sets[span] + 1
            self._scales[span] *= np.bincount(sets)[sets] > 1
        self._scales = self._scales[self.first :, None]

    def solve(self, sums: Array, lengths: Array) -> Array:
        found = None
        if not self._is_slow:
            found = self._on_rows(sums, lengths, _QUICK_STEPS)
            self._is_slow = found is None
        if found is None and self.rest and self._explicit is None:
            found = self._on_rows(sums, lengths, _MOST_STEPS)
        elif found is None:
            found = self._by_blocks(sums, lambda right: self._on_schur(right, lengths))
        if found is None:
            raise self._failure()
        return found

    def covariance(self) -> EffectCovariance:
        """Without a factor of S, the factors are taken as orthogonal."""
        factor = self._factor if self._is_slow and self.rest else None
        covariance = self._covariance_by(factor)
        if factor is None:
            whole = self.incidence.weights[: self.first].sum()
            covariance.diagonal[self.first :] = np.maximum(self._scales[:, 0] - 1 / whole, 0.0)
        return covariance

    def _failure(self) -> NotConverged:
        return NotConverged(
            f"The fixed effects of {listing(self.incidence.terms.names)} did not converge in "
            f"{_MOST_STEPS:,} steps. Too few rows link their levels: leave out a factor."
        )

    @cached_property
    def _explicit(self) -> sparse.csr_array | None:
        return self._schur()

    @cached_property
    def _pinned(self) -> sparse.csr_array:
        """S with one level of each connected set pinned, whose inverse is a generalised one."""
        weights = self.incidence.weights
        added = np.where(weights > 0, _JITTER * weights, 1.0)
        for span, link in zip(self.incidence.spans[1:], self._links, strict=True):
            heaviest = span.start + np.argsort(-weights[span], kind="stable")
            pinned = heaviest[np.unique(link.sets[heaviest], return_index=True)[1]]
            added[pinned] += weights[pinned]
        return self._explicit + sparse.diags_array(added[self.first :], format="csr")

    @cached_property
    def _factor(self) -> CholeskyFactor | None:
        if self._explicit is None:
            return None
        ordering = Ordering.of(self._pinned, self.incidence.terms.sizes[1])
        return ordering.factor(self._pinned) if ordering.entries <= MOST_ENTRIES else None

    def _on_schur(self, right: Array, lengths: Array) -> Array:
        schur = self._explicit
        assert schur is not None
        if self._factor is not None:
            precondition = self._factor.solve
        else:
            precondition = forest_solver(self._pinned, self.incidence.terms.sizes[1])
        found = _conjugate_gradients(
            schur.dot, precondition, right, self._scales / np.square(lengths), _MOST_STEPS
        )
        if found is None:
            raise self._failure()
        return found

    def _on_rows(self, sums: Array, lengths: Array, steps: int) -> Array | None:
        incidence = self.incidence
        first = self.first
        width = sums.shape[1]
        values = incidence.zeros(width)
        totals = incidence.zeros(width)

        def to_others(sources: slice) -> Array:
            totals[first:] = 0.0
            incidence.cross(sources, _OTHERS, values, totals)
            return totals[first:, :width].copy()

        def follow(others: Array) -> None:
            """The first factor's effects undo as much of the others' as they can."""
            values[first:, :width] = others
            values[:first] = 0.0
            incidence.cross(_OTHERS, _FIRST, values, values)
            values[:first] *= -self.inverse

        def product(others: Array) -> Array:
            follow(others)
            return to_others(_ALL)

        values[:first, :width] = own = self.inverse * sums[:first]
        right = sums[first:] - to_others(_FIRST)
        sizes = self._scales / np.square(lengths)
        found = _conjugate_gradients(product, self._scales.__mul__, right, sizes, steps)
        if found is None:
            return None
        follow(found)
        values[:first, :width] += own
        return values[:, :width].copy()


def _conjugate_gradients(
    product: _Product, precondition: _Product, right: Array, sizes: Array, steps: int
) -> Array | None:
    """Each column's own iteration (Hestenes and Stiefel, 1952), or None if one does not settle.

    `sizes` weigh the squared residuals. The matrix is singular, so the iteration diverges once it
    has met rounding; each column therefore keeps its best point.
    """
    point = np.zeros(right.shape)
    best = point.copy()
    direction = point.copy()
    residual = right.copy()
    least = np.full(right.shape[1], np.inf)
    energy = np.ones(right.shape[1])
    active = np.ones(right.shape[1], bool)
    tolerance = _QUICK_TOLERANCE if steps <= _QUICK_STEPS else _TOLERANCE
    for _ in range(steps):
        errors = np.sqrt(np.einsum("ij,ij,ij->j", residual, residual, sizes))
        np.copyto(best, point, where=errors < least)
        least = np.fmin(least, errors)
        active &= (least > tolerance) & ((least > _ROUNDING_FLOOR) | (errors < _REGROWTH * least))
        if not active.any():
            return best
        step = precondition(residual)
        before = energy
        energy = np.einsum("ij,ij->j", residual, step)
        direction *= np.where(active, energy / before, 0.0)
        direction += step
        image = product(direction)
        curvature = np.einsum("ij,ij->j", direction, image)
        active &= curvature > 0
        length = np.where(active, energy / curvature, 0.0)
        point += length * direction
        residual -= length * image
        if (~active & (least > _ROUNDING_FLOOR)).any():
            break
    return None
