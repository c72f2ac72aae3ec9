"""The covariance of the coefficients at unit noise variance, in factored form.

    covariance = root diag(gains) root' + gain N N'

Least squares has root = R⁻¹ and no gains. A penalty has the Demmler-Reinsch basis for its root and the
shrinkage factors for its gains, which is the Bayesian posterior (Wahba 1983, JRSS B 45, 133-150). The
last term is the null-space prior, which only very wide data need.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from basisfit.model.conversion import Matrix, dense
from basisfit.numerics import Array
from basisfit.numerics.linalg import norms


class NullSpacePrior(NamedTuple):
    """The prior's variance in the design's null space, along N = prior - root @ projected.

    Wide data leave too many such directions to list.
    """

    prior: Matrix  # The penalised directions.
    projected: Array  # The projected design: those directions on the rows, in the basis `root`.
    gains: Array  # One for all targets, or one for each.


class CovarianceFactor(NamedTuple):
    """covariance = root @ diag(gains[:, target]) @ root', plus any prior in the `null_space`.

    Results have a last axis of length 1 where all targets share them.
    """

    root: Array
    gains: Array | None = None
    null_space: NullSpacePrior | None = None

    @staticmethod
    def of_targets(factors: "list[CovarianceFactor]") -> "CovarianceFactor":
        """One factor for all targets, from one for each."""
        if len(factors) == 1:
            return factors[0]
        roots = [factor.full_root() for factor in factors]
        owners = np.repeat(np.eye(len(roots)), [root.shape[1] for root in roots], axis=0)
        return CovarianceFactor(np.hstack(roots), owners)

    def mapped(self, change: Callable[[Array], Array]) -> "CovarianceFactor":
        """That of change(coefficients), for a linear `change` of each column of a matrix."""
        null_space = self.null_space and self.null_space._replace(
            prior=change(dense(self.null_space.prior))
        )
        return CovarianceFactor(change(self.root), self.gains, null_space)

    def shared_root(self) -> Array | None:
        """The root, where one small matrix serves every target."""
        if self.null_space or (self.gains is not None and self.gains.shape[1] > 1):
            return None
        return self.root if self.gains is None else self.root * np.sqrt(self.gains.T)

    def full_root(self, target: int = 0) -> Array:
        """A matrix whose product with its transpose is the covariance."""
        if self.gains is None:
            return self.root
        target = min(target, self.gains.shape[1] - 1)
        used = self.gains[:, target] > 0
        root = self.root[:, used] * np.sqrt(self.gains[used, target])
        if not self.null_space:
            return root
        prior, projected, gains = self.null_space
        return np.hstack([root, (dense(prior) - self.root @ projected) * np.sqrt(gains[target])])

    def variances(self, rows: Array) -> Array:
        """The variance of each row's product with the coefficients."""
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
        return lengths * np.sqrt(np.square(self.root / np.where(lengths, lengths, 1)) @ self.gains)

    def matrix(self) -> Array:
        """The covariance itself, (coefficients, coefficients, 1 or targets)."""
        roots = map(self.full_root, range(1 if self.gains is None else self.gains.shape[1]))
        return np.stack([root @ root.T for root in roots], axis=-1)

    def draws(self, count: int, target: int, generator: np.random.Generator) -> Array:
        """(coefficients, count) Gaussian deviations for one target."""
        normal = generator.standard_normal((self.root.shape[1], count))
        if self.gains is None:
            return self.root @ normal
        target = min(target, self.gains.shape[1] - 1)
        draws = self.root @ (normal * np.sqrt(self.gains[:, target, None]))
        if self.null_space:
            prior, projected, gains = self.null_space
            normal = generator.standard_normal((projected.shape[1], count)) * np.sqrt(gains[target])
            draws += prior @ normal - self.root @ (projected @ normal)
        return draws
