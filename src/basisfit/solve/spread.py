"""The covariance of the coefficients, for noise of variance 1, in factored form."""

from typing import NamedTuple

import numpy as np

from basisfit.design.conversion import Matrix, dense
from basisfit.numerics import Array
from basisfit.numerics.linalg import norms


class Unseen(NamedTuple):
    """Prior variance that no row touches, along the columns of prior - root @ seen.

    Wide data leave too many such directions to list.
    """

    prior: Matrix
    seen: Array
    gains: Array  # One for all targets, or one for each.


class Spread(NamedTuple):
    """covariance = root @ diag(gains[:, target]) @ root', plus the unseen part.

    Results have a last axis of length 1 where all targets share them.
    """

    root: Array
    gains: Array | None = None
    unseen: Unseen | None = None

    def variances(self, rows: Array) -> Array:
        """Of each row's product with the coefficients."""
        mixed = rows @ self.root
        if self.gains is None:
            return np.einsum("ij,ij->i", mixed, mixed)[:, None]
        variances = np.square(mixed) @ self.gains
        if self.unseen:
            rest = rows @ self.unseen.prior - mixed @ self.unseen.seen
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

    def covariance(self) -> Array:
        if self.gains is None:
            return (self.root @ self.root.T)[:, :, None]
        covariance = np.stack(
            [(self.root * gains) @ self.root.T for gains in self.gains.T], axis=-1
        )
        if self.unseen:
            rest = dense(self.unseen.prior) - self.root @ self.unseen.seen
            covariance += (rest @ rest.T)[:, :, None] * self.unseen.gains
        return covariance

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
