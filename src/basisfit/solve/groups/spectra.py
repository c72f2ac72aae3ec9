"""Each group in the Demmler-Reinsch basis of one penalty, as `Spectrum` has a single summary."""

from typing import NamedTuple

import numpy as np

from basisfit.model.conversion import shifted_by
from basisfit.numerics import Array
from basisfit.numerics.stacked import inflations, inverted
from basisfit.solve.groups.solved import Solved, shrunk
from basisfit.solve.penalised.spectrum import LEAST_SINGULAR
from basisfit.summary.stack import Stack
from basisfit.summary.thresholds import GROUP_INFLATION

_LEAST_PROJECTED = 1e-9  # Of the penalised columns' length: what the free ones may leave of them.


class Spectra(NamedTuple):
    """The `free` functions come first in `roots` and `scores`, and are no part of the others."""

    stack: Stack
    free: int
    singular: Array
    right: Array  # The right singular vectors, in rows.
    lifts: Array  # Each penalised entry's working coefficients, less what the free ones explain.
    roots: Array
    scores: Array
    is_sound: Array  # The free columns are clearly independent, and the rows show more.

    @staticmethod
    def of(stack: Stack, directions: Array, free: int) -> "Spectra":
        """`directions` is a `PenaltyShape.working`: one for all groups, or one for each."""
        width = stack.model.width
        columns = stack.factors[:, :width, :width] @ directions
        lengths = np.linalg.norm(columns[..., free:], axis=(1, 2))
        joined = np.concatenate([columns, stack.factors[:, :width, width:]], axis=2)
        whole = np.asarray(np.linalg.qr(joined, mode="r"))
        left, singular, right = np.linalg.svd(whole[:, free:, free:width])
        singular = np.maximum(singular, LEAST_SINGULAR)
        inverse = inverted(whole[:, :free, :free].transpose(1, 2, 0))
        unpenalised = directions[..., :free] @ inverse
        lifts = directions[..., free:] - unpenalised @ whole[:, :free, free:width]
        roots = np.concatenate([unpenalised, lifts @ (right.mT / singular[:, None])], axis=2)
        scores = whole[..., width:].copy()
        scores[:, free:] = left.mT @ scores[:, free:]
        is_sound = inflations(whole[:, :free, :free], inverse) < GROUP_INFLATION
        is_sound &= singular[:, 0] > _LEAST_PROJECTED * lengths
        return Spectra(stack, free, singular, right, lifts, roots, scores, is_sound)

    @property
    def rows(self) -> Array:
        """Those that the free functions leave."""
        return self.stack.counts - self.free

    def reshape(self, group: int, directions: Array) -> None:
        """Moves one group to the penalty that is the identity along these penalised `directions`."""
        design = self.singular[group, :, None] * self.right[group]
        left, singular, right = np.linalg.svd(design @ directions)
        self.singular[group] = singular = np.maximum(singular, LEAST_SINGULAR)
        self.roots[group, :, self.free :] = self.lifts[group] @ (directions @ right.T / singular)
        self.scores[group, self.free :] = left.T @ self.scores[group, self.free :]

    def solved(self, penalties: Array) -> Solved:
        """With a penalty on each other function, for each target."""
        kept = np.ones(self.scores.shape)
        kept[:, self.free :] = 1 / (1 + penalties / np.square(self.singular)[..., None])
        to_user = shifted_by(self.stack.model, self.stack.centres)
        return shrunk(self.stack, to_user, self.roots, self.scores, kept)
