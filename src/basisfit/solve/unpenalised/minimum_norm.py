"""The minimum-norm solution: of all that fit equally well, the shortest in the user's units.

    minimise |b + N t| over t,

where b is the basic solution and N spans the design's null space. The intercept is not counted.
"""

import numpy as np

from basisfit.model.conversion import Matrix, change_of_design
from basisfit.model.design import Design
from basisfit.numerics import Array
from basisfit.numerics.linalg import graded_qr, nonzero, norms, solve_upper
from basisfit.solve.solution import Undetermined
from basisfit.solve.unpenalised.rank import Pivoted
from basisfit.summary.summary import Summary, is_wide

SIGNIFICANT = 1e-9  # A row's relative part in the null space, past which it is not estimable.
ANY_VALUE = 1e150  # A column that was zero throughout makes any other value in it not estimable.
CANCELLED = 1e-12  # Of a sum, relative to its terms.


def shorten(
    summary: Summary, pivoted: Pivoted, lengths: Array, to_user: Matrix, working: Array, coef: Array
) -> tuple[Array, Array]:
    """The working and the user's coefficients, from those that use the basic columns alone."""
    basic, dependent, weights = pivoted
    free = int(summary.design.model.intercept)
    lengths = nonzero(lengths)
    if not is_wide(len(basic), len(lengths)):
        null = _null_vectors(pivoted, lengths, np.eye(len(dependent)))
        user_null = _significant(to_user, null)
        sizes = norms(user_null[free:], 0)
        rotation, triangle, order = graded_qr(user_null[free:] / sizes)
        shift = solve_upper(triangle, rotation.T @ coef[free:]) / sizes[order, None]
        return working - null[:, order] @ shift, coef - user_null[:, order] @ shift
    # Wide data have a huge null space, so solve the dual: the shortest b with constraints @ b fixed.
    constraints = np.zeros((len(basic), len(lengths)))
    constraints[np.arange(len(basic)), basic] = 1.0
    constraints[:, dependent] = weights
    to_working = change_of_design(summary.design, Design.raw(summary.design.model))
    rotation, triangle, order = graded_qr(((constraints * lengths) @ to_working)[free:, free:].T)
    wanted = (working * lengths[:, None])[basic][free:][order]
    shortest = np.zeros(coef.shape)
    shortest[free:] = rotation @ solve_upper(triangle, wanted, transposed=True)
    moved = _null_vectors(pivoted, lengths, ((to_working @ shortest) * lengths[:, None])[dependent])
    shortest[:free] = (coef + to_user @ moved)[:free]
    return working + moved, shortest


def find_undetermined(
    summary: Summary, pivoted: Pivoted, lengths: Array, to_user: Matrix
) -> Undetermined:
    """What is not estimable. Two random null vectors stand for all, and two for the empty columns."""
    amounts = np.random.default_rng(0).uniform(1, 2, (len(pivoted.dependent), 2))
    amounts[::2, 1] *= -1
    empty = lengths[pivoted.dependent] == 0
    mixtures = (amounts * kind[:, None] for kind in (~empty, empty))
    probes = np.hstack([_null_vectors(pivoted, nonzero(lengths), each) for each in mixtures])
    coefficients = np.count_nonzero(_significant(to_user, probes), axis=1) > 0
    probes *= np.repeat([np.sqrt(summary.tally.weight) / SIGNIFICANT, ANY_VALUE], 2)
    return Undetermined(coefficients, probes[:, probes.any(axis=0)])


def _null_vectors(pivoted: Pivoted, lengths: Array, amounts: Array) -> Array:
    """Working coefficients that fit nothing, with these amounts of the dependent unit columns."""
    vectors = np.empty((len(lengths), amounts.shape[1]))
    vectors[pivoted.dependent] = amounts
    vectors[pivoted.basic] = -pivoted.weights @ amounts
    return vectors / lengths[:, None]


def _significant(to_user: Matrix, vectors: Array) -> Array:
    """to_user @ vectors, with zeros where the terms cancel."""
    result = to_user @ vectors
    result[np.abs(result) <= CANCELLED * (abs(to_user) @ np.abs(vectors))] = 0.0
    return result
