"""The covariance of the coefficients, for noise of variance 1, in factored form."""

from typing import NamedTuple

import numpy as np

from basisfit.model.conversion import Matrix, dense
from basisfit.numerics import Array
from basisfit.numerics.linalg import norms


class NullSpacePrior(NamedTuple):
    """Prior variance that no row touches, along the columns of prior - root @ seen.

    Wide data leave too many such directions to list.
    """

    prior: Matrix
    seen: Array
    gains: Array  # One for all targets, or one for each.


class CovarianceFactor(NamedTuple):
    """covariance = root @ diag(gains[:, target]) @ root', plus the unseen part.

    Results have a last axis of length 1 where all targets share them.
    """

    root: Array
    gains: Array | None = None
    unseen: NullSpacePrior | None = None

    @staticmethod
    def of_targets(spreads: "list[CovarianceFactor]") -> "CovarianceFactor":
        """From one for each target."""
        if len(spreads) == 1:
            return spreads[0]
        roots = [spread.full_root() for spread in spreads]
        owners = np.repeat(np.eye(len(roots)), [root.shape[1] for root in roots], axis=0)
        return CovarianceFactor(np.hstack(roots), owners)

    def full_root(self, target: int = 0) -> Array:
        """A matrix whose product with its transpose is the covariance."""
        if self.gains is None:
            return self.root
        target = min(target, self.gains.shape[1] - 1)
        used = self.gains[:, target] > 0
        root = self.root[:, used] * np.sqrt(self.gains[used, target])
        if not self.unseen:
            return root
        prior, seen, gains = self.unseen
        return np.hstack([root, (dense(prior) - self.root @ seen) * np.sqrt(gains[target])])

    def variances(self, rows: Array) -> Array:
        """Of each row's product with the coefficients."""
        mixed = rows @ self.root
        if self.gains is None:
            return np.einsum("ij,ij->i", mixed, mixed)[:, None]
        variances = np.square(mixed) @ self.gains
        if self.unseen:
            rest = dense(rows @ self.unseen.prior) - mixed @ self.unseen.seen
            variances += np.outer(np.einsum("ij,ij->i", rest, rest), self.unseen.gains)
        return variances

    def deviations(self) -> Array:
        """Of each coefficient."""
        lengths = norms(self.root, 1)[:, None]
        if self.gains is None:
            return lengths
        if self.unseen:
            prior, seen, gains = self.unseen
            overlap = ((2 * (prior @ seen.T) - self.root @ (seen @ seen.T)) * self.root).sum(axis=1)
            unseen = np.outer(np.maximum((prior * prior).sum(axis=1) - overlap, 0.0), gains)
            return np.sqrt(np.square(self.root) @ self.gains + unseen)
        return lengths * np.sqrt(np.square(self.root / np.where(lengths, lengths, 1)) @ self.gains)

    def matrix(self) -> Array:
        roots = map(self.full_root, range(1 if self.gains is None else self.gains.shape[1]))
        return np.stack([root @ root.T for root in roots], axis=-1)

    def draws(self, count: int, target: int, generator: np.random.Generator) -> Array:
        """(coefficients, count) Gaussian deviations for one target."""
        normal = generator.standard_normal((self.root.shape[1], count))
        if self.gains is None:
            return self.root @ normal
        target = min(target, self.gains.shape[1] - 1)
        draws = self.root @ (normal * np.sqrt(self.gains[:, target, None]))
        if self.unseen:
            prior, seen, gains = self.unseen
            normal = generator.standard_normal((seen.shape[1], count)) * np.sqrt(gains[target])
            draws += prior @ normal - self.root @ (seen @ normal)
        return draws
