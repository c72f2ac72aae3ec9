"""`penalty="auto"` for many groups, by the evidence."""

import numpy as np

from basisfit.model.conversion import dense
from basisfit.solve.choice.grid import global_minimum, strength_grid
from basisfit.solve.groups.solved import Solved
from basisfit.solve.groups.spectra import Spectra
from basisfit.solve.penalised.penalties import natural
from basisfit.solve.smoothing.restricted import profiled
from basisfit.solve.solvers.ridge import GRID_STEP
from basisfit.summary.stack import Stack


def best_ridge(stack: Stack, *, known_noise: bool) -> Solved:
    """For groups of full rank with rows to spare. Each has its own scales in the penalty."""
    count, targets = stack.offsets.shape
    shapes = [natural(stack.summary(group)) for group in range(count)]
    spectra = Spectra.of(stack, np.array([dense(each.working) for each in shapes]), shapes[0].free)
    powers = np.square(spectra.singular)
    # The grid is in units of each group's weakest function.
    relative = powers / powers[:, -1:]
    grid = strength_grid(relative, GRID_STEP)
    lost = 1 / (1 + relative[:, None] / grid[:, None])
    deviance = stack.residual_ss[:, None] + lost @ np.square(spectra.scores[:, spectra.free :])
    losses, _ = profiled(deviance, spectra.rows[:, None, None], known_noise)
    losses -= np.log(lost).sum(axis=2, keepdims=True)
    _, best = global_minimum(grid, losses.swapaxes(0, 1).reshape(len(grid), -1) / 2)
    strengths = best.reshape(count, 1, targets) * powers[:, -1:, None]
    return spectra.solved(strengths).taken(spectra.is_sound)
