"""Side conditions for smooths that share an input, as s(x) and s(x, by=g) do."""

import numpy as np

from basisfit.model.conversion import Matrix
from basisfit.numerics import Array
from basisfit.solve.penalised.roughness import RoughTerm
from basisfit.summary.summary import Summary

_REPEATED = 1e-8  # What is left of a direction, relative to its length.


def repeated_directions(summary: Summary, directions: Matrix, rough: list[RoughTerm]) -> list[int]:
    """The unpenalised directions, such as a line in x, that a wider smooth of that input has too.

    The penalties tell such smooths apart in all but these, so the narrower one gives them up.
    """
    model = summary.design.model
    inputs = {
        at.start: set(t.inputs) for t, at in zip(model.terms, model.term_columns, strict=True)
    }
    smooths = [term for term in rough if term.is_smooth and term.free]
    smooths.sort(key=lambda term: -len(inputs[term.columns.start]))
    factor = summary.reduced.factor
    kept: list[tuple[set[str], list[int]]] = []
    repeats: list[int] = []
    for term in smooths:
        own = inputs[term.columns.start]
        free = list(range(term.columns.start, term.columns.start + term.free))
        earlier = [i for names, each in kept if names & own and names != own for i in each]
        if earlier:
            known = factor @ directions[:, [0] * model.intercept + earlier]
            new = factor @ directions[:, free]
            found = _dependent(known, new)
            repeats += [free[i] for i in found]
            free = [each for i, each in enumerate(free) if i not in found]
        kept.append((own, free))
    return repeats


def _dependent(known: Array, new: Array) -> list[int]:
    """The columns of `new` that `known`, and the columns before them, span."""
    found = []
    for index, column in enumerate(new.T):
        left = column - known @ np.linalg.lstsq(known, column)[0]
        if np.linalg.norm(left) <= _REPEATED * np.linalg.norm(column):
            found.append(index)
        else:
            known = np.column_stack([known, column])
    return found
