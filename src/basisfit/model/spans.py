"""A product of variables as a sum of a model's columns, however its categories are coded."""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from itertools import product
from math import prod

import numpy as np

from basisfit.bases.base import Monomial
from basisfit.model.model import Model
from basisfit.numerics import Array

_Part = tuple[object, int]  # A family of functions that sum to 1, and the position of one in it.
_Canonical = dict[frozenset[_Part], float]


class Span:
    """Categories, and splines that carry the constant, are families of functions that sum to 1.

    Writing each family's first function as 1 less the others gives every product one canonical form.
    """

    def __init__(self, model: Model) -> None:
        self.model = model
        self.place = {monomial: i for i, monomial in reversed(list(enumerate(model.monomials)))}
        self._parts: dict[int, _Part] = {}
        self._sizes: dict[object, int] = {}
        self._whole: set[int] = set()  # The variables of families that have their first function.
        for (feature, used), variables in zip(model.features, model.feature_variables, strict=True):
            whole = feature.spans_constant()
            if whole or feature.is_categorical:
                family = used[0] if feature.is_categorical else variables
                self._parts |= {v: (family, i) for i, v in enumerate(variables, not whole)}
                self._sizes[family] = len(variables) + (not whole)
                self._whole.update(variables if whole else ())
        self._columns_with: dict[Monomial, list[int]] = defaultdict(list)
        for monomial, column in self.place.items():
            self._columns_with[self._others(monomial)].append(column)

    def of(self, monomials: Sequence[Monomial]) -> tuple[Array, Array] | None:
        """Columns, and their (columns, monomials) weights. None if the model does not span them all."""
        if all(monomial in self.place for monomial in monomials):
            return np.array([self.place[each] for each in monomials]), np.eye(len(monomials))
        alike: dict[Monomial, list[int]] = defaultdict(list)
        for index, monomial in enumerate(monomials):
            alike[self._others(monomial)].append(index)
        columns, blocks = [], []
        for others, members in alike.items():
            found = self._solved(others, [monomials[index] for index in members])
            if found is None:
                return None
            columns += found[0]
            blocks.append(np.zeros((len(found[0]), len(monomials))))
            blocks[-1][:, members] = found[1]
        return np.array(columns), np.vstack(blocks)

    def _solved(self, others: Monomial, wanted: list[Monomial]) -> tuple[list[int], Array] | None:
        families = {self._parts[v][0] for monomial in wanted for v in monomial if v in self._parts}

        def is_near(column: int, extra: set[int]) -> bool:
            coded = (v for v in self.model.monomials[column] if v in self._parts)
            return all(v in extra or self._parts[v][0] in families for v in coded)

        for extra in (set(), self._whole):  # The smaller system mostly serves.
            columns = [column for column in self._columns_with[others] if is_near(column, extra)]
            if not columns:
                continue
            forms = list(
                map(self._canonical, [*(self.model.monomials[c] for c in columns), *wanted])
            )
            rows = {key: row for row, key in enumerate(dict.fromkeys(k for f in forms for k in f))}
            table = np.zeros((len(rows), len(forms)))
            for index, form in enumerate(forms):
                table[[rows[key] for key in form], index] = list(form.values())
            left, right = np.hsplit(table, [len(columns)])
            # Whole numbers, if there is one way.
            weights = np.linalg.lstsq(left, right)[0].round(9)
            if np.allclose(left @ weights, right, atol=1e-6):
                return columns, weights
        return None

    def _others(self, monomial: Monomial) -> Monomial:
        return tuple(v for v in monomial if v not in self._parts)

    def _canonical(self, monomial: Monomial) -> _Canonical:
        sums: list[list[tuple[_Part | None, float]]] = []
        for family, position in (self._parts[v] for v in monomial if v in self._parts):
            rest = [((family, i), -1.0) for i in range(1, 0 if position else self._sizes[family])]
            sums.append([((family, position) if position else None, 1.0), *rest])
        return {
            frozenset(part for part, _ in chosen if part): prod(sign for _, sign in chosen)
            for chosen in product(*sums)
        }


span_of_model = lru_cache(maxsize=16)(Span)
