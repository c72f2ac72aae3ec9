"""The solutions of some of a stack's groups."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from basisfit.model.conversion import shifted_by
from basisfit.numerics import Array
from basisfit.numerics.threads import in_order, spans
from basisfit.summary.stack import Stack

_TASK_ENTRIES = 1 << 18


class Solved(NamedTuple):
    """As in a `Solution`, with groups first and targets last. Covariances are at unit noise."""

    groups: Array
    working: Array
    coef: Array
    variances: Array  # Of `coef`; NaN where it is undetermined.
    rss: Array
    dof: Array
    roots: Array  # The covariance of `working` is roots diag(gains) roots'.
    gains: Array | None = None
    probes: Array | None = None  # As in `Undetermined`.
    widening: Array | None = None  # As in `Selection`.

    def taken(self, kept: Array) -> "Solved":
        """Those in a mask."""
        if kept.all():
            return self
        return Solved._make(each if each is None else each[kept] for each in self)


def in_parts(
    solve: Callable[[Stack], Solved], stack: Stack, groups: Array, most: int = _TASK_ENTRIES
) -> list[Solved]:
    """`solve` on a few of the `groups` at a time, which then stay in the cache."""

    def work(span: slice) -> Solved:
        solved = solve(stack.taken(groups[span]))
        return solved._replace(groups=groups[span][solved.groups])

    tasks = spans(len(groups), min(_TASK_ENTRIES // stack.factors[0].size, most))
    return list(in_order(work, tasks, 64 * _TASK_ENTRIES))


def least_squares(stack: Stack) -> Solved:
    """Of every group, whatever its rank."""
    width = stack.model.width
    to_user = shifted_by(stack.model, stack.centres)
    working = stack.roots @ stack.factors[:, :width, width:]
    coef = to_user @ working
    coef[:, 0] += stack.offsets
    user_roots = to_user @ stack.roots
    variances = np.einsum("gjk,gjk->gj", user_roots, user_roots)[..., None]
    dof = stack.counts[:, None] - width
    return Solved(
        np.arange(len(dof)), working, coef, variances, stack.residual_ss, dof, stack.roots
    )


def shrunk(stack: Stack, to_user: Array, roots: Array, scores: Array, kept: Array) -> Solved:
    """The `roots` are orthonormal on each group's rows, and `kept` is the share of each score."""
    working = roots @ (kept * scores)
    coef = to_user @ working
    coef[:, 0] += stack.offsets
    return Solved(
        groups=np.arange(len(coef)),
        working=working,
        coef=coef,
        variances=np.square(to_user @ roots) @ kept,
        rss=stack.residual_ss + np.square((1 - kept) * scores).sum(axis=1),
        dof=stack.counts[:, None] - kept.sum(axis=1),
        roots=roots,
        gains=kept,
    )
