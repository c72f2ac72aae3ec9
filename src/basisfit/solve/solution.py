"""What every solver returns."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from basisfit.model.centring import centring
from basisfit.model.contrasts import working_contrasts
from basisfit.model.conversion import Matrix, change_of_design, to_user
from basisfit.model.design import Design
from basisfit.model.model import Model
from basisfit.numerics import Array
from basisfit.solve.covariance import CovarianceFactor
from basisfit.solve.effects.found import Effects
from basisfit.summary.summary import Summary

DENSITY = "from the density of the rows at the curve"  # The name of a quantile's sandwich.


class Undetermined(NamedTuple):
    """What dependent columns leave open."""

    coefficients: Array  # A mask over the user's columns.
    probes: Array  # Working coefficients that change no fitted value.

    def leaves_open(self, functions: Array) -> Array:
        """Which linear functions of the working coefficients the data do not determine."""
        return (np.abs(functions @ self.probes) > 1).any(axis=1)


class Penalty(NamedTuple):
    """strengths * |measure @ working|²; with no measure, of the user's coefficients from `free` on."""

    measure: Matrix | None
    free: int
    strengths: Array


class Sparsity(NamedTuple):
    """What describes a lasso, beside its alpha. A `Penalty` holds only its squared part."""

    l1_ratio: float
    standardised: bool  # It is on columns of variance 1, and not on the reported ones.


class Sandwich(NamedTuple):
    """What describes a robust covariance."""

    name: str
    dof: int  # Of its tests.
    unassessed: Array | None = None  # A mask of the coefficients whose error it cannot tell.
    posterior: CovarianceFactor | None = None  # The covariance of a penalised fit, before it.

    @property
    def allows_correlation(self) -> bool:
        """Whether it is over clusters or lags."""
        return self.name.startswith(("CR1", "HAC"))


class Constraints(NamedTuple):
    """What a solution is held to, beside the shapes that its basis names, and how hard.

    The solution's covariance allows for the equalities, but not for the inequalities.
    """

    extent: Array  # Of each input, over which the shapes hold.
    points: Array  # The inputs at each fixed point.
    heights: Array
    point_texts: tuple[str, ...]
    bounds: Array  # The least and the greatest of each of the user's coefficients.
    pull: Array  # The working coefficients without the inequalities, less those with them.
    reach: Array  # Each target's pull on an average binding inequality, in the noise's units.
    binding: tuple[tuple[str, ...], ...]  # For each target.

    @property
    def has_equalities(self) -> bool:
        return bool(len(self.points) or (self.bounds[0] == self.bounds[1]).any())


class EdfMatrix(NamedTuple):
    """(X'X + S)⁻¹ X'X = left diag(gains) right', whose trace is the effective parameters."""

    left: Array
    right: Array
    gains: Matrix  # A column for all targets, or for each.
    groups: list[Array]  # As in `Contrasts`.

    def diagonal(self) -> Array:
        return self.pooled((self.left * self.right) @ self.gains)

    def pooled(self, shares: Array) -> Array:
        """Columns that differ only in their contrasts get their mean, in place."""
        for group in self.groups:
            shares[group] = shares[group].mean(axis=0)
        return shares


@dataclass(eq=False, slots=True)
class Solution:
    """Per-target arrays have a last axis of length k, even where k is 1.

    `working` and `covariance` apply to the summary's working columns and leave out its offset.
    Predictions use them, because raw powers cancel. `coef` and `coef_covariance` are for reading.
    """

    summary: Summary
    working: Array
    covariance: CovarianceFactor
    coef: Array
    coef_covariance: CovarianceFactor
    rss: Array
    rank: int
    dof: Any  # A number, or one for each target where each has its own penalty.
    penalty: Any = 0.0
    undetermined: Undetermined | None = None
    log_evidence: Array | None = None  # None where there is no prior.
    known_variance: Array | None = None  # Of the noise at weight 1, where it is not estimated.
    penalties: tuple[Penalty, ...] = ()
    precisions: Array | None = None  # Under a `Prior`: alpha and beta, (2, k).
    sandwich: Sandwich | None = None
    means: Array | None = None  # Of each variable, where the user's smooths are centred on them.
    sparsity: Sparsity | None = None
    constraints: Constraints | None = None
    effects: Effects | None = None

    @property
    def model(self) -> Model:
        return self.summary.design.model

    @property
    def edf(self) -> float:
        """The first target's effective parameters."""
        return float(self.summary.tally.n - np.ravel(self.dof)[0])

    @property
    def is_exact(self) -> bool:
        """Whether the first target's residuals are only rounding error."""
        return bool(self.rss[0] <= self.summary.rounding_squares()[0])

    def mean_at(self, x: Array) -> Array:
        """The first target's, at a few rows and without any effects. `evaluate` takes many."""
        return self.summary.design.columns(x) @ self.working[:, 0] + self.summary.offset[0]

    @property
    def is_held(self) -> bool:
        """Whether a constraint has moved it."""
        held = self.constraints
        return held is not None and (held.has_equalities or any(held.binding))

    def to_user(self) -> Matrix:
        """From working coefficients to the user's."""
        design = self.summary.design
        plain = to_user(design)
        return plain if self.means is None else centring(design.model, self.means) @ plain

    def to_working(self) -> Matrix:
        """From the user's coefficients to working ones."""
        design = self.summary.design
        return self.centred(change_of_design(design, Design.raw(design.model)))

    def centred(self, columns: Matrix) -> Matrix:
        """The user's columns, from those of `Design.raw`."""
        return columns if self.means is None else columns @ centring(self.model, -self.means)

    def without_rows(self) -> "Solution":
        return replace(self, summary=self.summary.without_rows())

    def without_errors(self) -> Array:
        """A mask of the coefficients whose errors are NaN."""
        mask = np.full(len(self.coef), self.sparsity is not None)
        if self.undetermined is not None:
            mask |= self.undetermined.coefficients
        if self.sandwich is not None and self.sandwich.unassessed is not None:
            mask |= self.sandwich.unassessed
        return mask

    def column_edf(self) -> Array:
        """Each working column's share of the effective parameters, (columns, 1 or k)."""
        return self.edf_matrix().diagonal()

    def edf_matrix(self, wanted: Array | slice = slice(None)) -> EdfMatrix:
        """Given the columns of some terms as `wanted`, the others' rows and columns are 0."""
        covariance = (self.sandwich and self.sandwich.posterior) or self.covariance
        root, gains = covariance.root, covariance.gains
        design = self.summary.design
        factor = self.summary.reduced.factor
        # The shares of a term and of its interactions would otherwise depend on the baseline.
        mixed = self.precisions is not None or not design.model.layout.is_flat
        contrasts = working_contrasts(design) if self.penalties and mixed else None
        own = factor @ contrasts.matrix[:, wanted] if contrasts else factor[:, wanted]
        is_all = own.shape[1] == factor.shape[1]
        left, right = np.zeros((2, *root.shape))
        left[wanted] = contrasts.inverse[wanted] @ root if contrasts else root[wanted]
        right[wanted] = own.T @ (factor @ root) if is_all else (own.T @ factor) @ root
        gains = np.ones((root.shape[1], 1)) if gains is None else gains
        return EdfMatrix(left, right, gains, contrasts.groups if contrasts else [])
