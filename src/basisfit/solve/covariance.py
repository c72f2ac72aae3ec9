"""The covariance of the coefficients at unit noise variance, in factored form.

    covariance = root diag(gains) root' + gain N N'

Least squares has root = R⁻¹ and no gains. A penalty has the Demmler-Reinsch basis for its root and the
shrinkage factors for its gains, which is the Bayesian posterior (Wahba 1983, JRSS B 45, 133-150). The
last term is the null-space prior, which only very wide data need.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from basisfit.model.conversion import Matrix, dense
from basisfit.numerics import Array
from basisfit.numerics.linalg import norms
from basisfit.numerics.threads import spans

_DENSE_TARGETS = 8  # With more, each one's gains are kept sparse.
_LOADINGS = 1 << 21  # That exist at once.


class NullSpacePrior(NamedTuple):
    """The prior's variance in the design's null space, along N = prior - root @ projected.

    Wide data leave too many such directions to list.
    """

    prior: Matrix  # The penalised directions.
    projected: Array  # The projected design: those directions on the rows, in the basis `root`.
    gains: Array  # One for all targets, or one for each.


@dataclass(eq=False, repr=False)
class CovarianceFactor:
    """covariance = root @ diag(gains[:, target]) @ root', plus any prior in the `null_space`.

    Results have a last axis of length 1 where all targets share them.
    """

    root: Array
    gains: Matrix | None = None
    null_space: NullSpacePrior | None = None

    @staticmethod
    def of_targets(factors: "list[CovarianceFactor]") -> "CovarianceFactor":
        """One factor for all targets, from one for each."""
        if len(factors) == 1:
            return factors[0]
        roots = [factor.full_root() for factor in factors]
        owners = np.repeat(np.arange(len(roots)), [root.shape[1] for root in roots])
        if len(roots) <= _DENSE_TARGETS:
            return CovarianceFactor(np.hstack(roots), np.eye(len(roots))[owners])
        from scipy.sparse import eye_array

        return CovarianceFactor(np.hstack(roots), eye_array(len(roots), format="csr")[owners])

    def mapped(self, change: Callable[[Matrix], Matrix]) -> "CovarianceFactor":
        """That of change(coefficients), for a linear `change` of each column of a matrix."""
        null_space = self.null_space and self.null_space._replace(
            prior=change(dense(self.null_space.prior))
        )
        return CovarianceFactor(change(self.root), self.gains, null_space)

    def times(self, change: Callable[[Matrix], Matrix]) -> "CovarianceFactor":
        """As `mapped`, for a `change` that takes sparse matrices too."""
        null_space = self.null_space and self.null_space._replace(
            prior=change(self.null_space.prior)
        )
        return CovarianceFactor(change(self.root), self.gains, null_space)

    def without_null_space(self) -> "CovarianceFactor":
        return CovarianceFactor(self.root, self.gains)

    def _gains_of(self, target: int) -> tuple[Array, int]:
        """The target's gains, and their column."""
        assert self.gains is not None
        target = min(target, self.gains.shape[1] - 1)
        return dense(self.gains[:, target : target + 1])[:, 0], target

    def shared_root(self) -> Array | None:
        """The root, where one small matrix serves every target."""
        if self.null_space or (self.gains is not None and self.gains.shape[1] > 1):
            return None
        return self.root if self.gains is None else self.root * np.sqrt(self.gains.T)

    def full_root(self, target: int = 0) -> Array:
        """A matrix whose product with its transpose is the covariance."""
        if self.gains is None:
            return self.root
        own, target = self._gains_of(target)
        used = np.flatnonzero(own > 0)
        root = self.root[:, used] * np.sqrt(own[used])
        if not self.null_space:
            return root
        prior, projected, gains = self.null_space
        return np.hstack([root, (dense(prior) - self.root @ projected) * np.sqrt(gains[target])])

    def variances(self, rows: Array) -> Array:
        """The variance of each row's product with the coefficients."""
        most = max(_LOADINGS // max(self.root.shape[1], 1), 1)
        if rows.shape[0] > most and self.root.shape[1] > len(self.root):
            parts = (CovarianceFactor.variances(self, rows[s]) for s in spans(rows.shape[0], most))
            return np.vstack(list(parts))
        loadings = rows @ self.root
        if self.gains is None:
            return np.einsum("ij,ij->i", loadings, loadings)[:, None]
        variances = np.square(loadings) @ self.gains
        if self.null_space:
            rest = dense(rows @ self.null_space.prior) - loadings @ self.null_space.projected
            variances += np.outer(np.einsum("ij,ij->i", rest, rest), self.null_space.gains)
        return variances

    def deviations(self) -> Array:
        """The standard deviation of each coefficient."""
        lengths = norms(self.root, 1)[:, None]
        if self.gains is None:
            return lengths
        if self.null_space:
            prior, projected, gains = self.null_space
            crossed = 2 * (prior @ projected.T) - self.root @ (projected @ projected.T)
            null_squares = (prior * prior).sum(axis=1) - (crossed * self.root).sum(axis=1)
            null_variances = np.outer(np.maximum(null_squares, 0.0), gains)
            return np.sqrt(np.square(self.root) @ self.gains + null_variances)
        # Rows are scaled to unit length first, so that their squares cannot overflow.
        unit = self.root / np.where(lengths, lengths, 1)
        return lengths * np.sqrt(np.square(unit, out=unit) @ self.gains)

    def matrix(self) -> Array:
        """The covariance itself, (coefficients, coefficients, 1 or targets)."""
        roots = map(self.full_root, range(1 if self.gains is None else self.gains.shape[1]))
        return np.stack([root @ root.T for root in roots], axis=-1)

    def draws(self, count: int, target: int, generator: np.random.Generator) -> Array:
        """(coefficients, count) Gaussian deviations for one target."""
        root = self.without_null_space().full_root(target)
        draws = root @ generator.standard_normal((root.shape[1], count))
        if self.null_space:
            prior, projected, gains = self.null_space
            target = self._gains_of(target)[1]
            normal = generator.standard_normal((projected.shape[1], count)) * np.sqrt(gains[target])
            draws += prior @ normal - self.root @ (projected @ normal)
        return draws
