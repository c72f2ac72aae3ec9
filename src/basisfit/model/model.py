"""The columns that a learned basis gives on named inputs, before any data are seen."""

from collections import Counter, defaultdict
from functools import lru_cache
from itertools import pairwise

import numpy as np

from basisfit.bases.base import (
    Basis,
    Feature,
    Names,
    SparseFeature,
    Survey,
    Term,
    Variables,
    check_width,
)
from basisfit.bases.constant import with_constant_placed
from basisfit.bases.polynomial import Linear
from basisfit.bases.smooths import with_smooths_settled
from basisfit.bases.traits import traits_of
from basisfit.errors import BasisfitError
from basisfit.model.layout import Layout
from basisfit.numerics import Array

INTERCEPT = "Intercept"


class Model:
    """`inputs` are those of `scope` that the basis uses: the columns of every block of rows."""

    def __init__(self, basis: Basis, scope: Names, intercept: bool) -> None:
        self.basis = basis
        self.scope = scope
        self.intercept = intercept
        self.inputs = inputs_used(basis, scope)
        variables = Variables(self.inputs, _ambiguous_names(basis, scope))
        self.terms = basis.terms(scope, variables)
        term_names = _distinct([term.name for term in self.terms])
        self.terms = [t._replace(name=name) for t, name in zip(self.terms, term_names, strict=True)]
        edges = np.cumsum([intercept, *(len(term.columns) for term in self.terms)]).tolist()
        self.term_columns = [slice(*ends) for ends in pairwise(edges)]
        self.width: int = edges[-1]
        check_width(self.width - intercept, "The basis")
        if not self.width:
            raise BasisfitError("The model has no columns. Keep the intercept, or add a term.")
        column_names = [name for term in self.terms for name in term.column_names]
        self.names = tuple(_distinct([INTERCEPT] * intercept + column_names))
        self.monomials = [()] * intercept + [column for t in self.terms for column in t.columns]
        self.features = [
            (feature, [variables.of_input[name] for name in names])
            for feature, names in variables.features
        ]
        self.categories = {used[0]: f for f, used in self.features if f.is_categorical}  # By input.
        self.piece_widths = [len(self.inputs), *(feature.size for feature, _ in self.features)]
        self.feature_variables = list(variables.features.values())
        fixed = {
            v
            for (f, _), numbers in variables.features.items()
            if isinstance(f, SparseFeature)
            for v in numbers
        }
        self.layout = Layout(self.monomials, self.piece_widths, fixed)
        self._smooth_variables = {
            v for (f, _), numbers in variables.features.items() if f.smooths for v in numbers
        }
        self.smooths = bool(self._smooth_variables)
        powered = {v for v in self.layout.curved if v < len(self.inputs)}
        local = {i for feature, used in self.features if feature.extrapolates_badly for i in used}
        self.curved_inputs = sorted(powered | local)

    def is_smooth(self, term: Term) -> bool:
        return bool(term.columns) and not self._smooth_variables.isdisjoint(term.columns[0])

    def variables(self, x: Array) -> list[Array]:
        """The inputs, then each feature's values."""
        return [x, *(feature.values(x[:, used]) for feature, used in self.features)]

    def __reduce__(self) -> tuple[object, ...]:
        return model_of, (self.basis, self.scope, self.intercept)


def _ambiguous_names(basis: Basis, scope: Names) -> set[str]:
    full_names: defaultdict[str, set[str]] = defaultdict(set)
    for leaf, names in basis.leaves(scope):
        if isinstance(leaf, Feature):
            full_names[leaf.term_name(names)].add(leaf.full_name(names))
        elif isinstance(leaf, Linear):
            for name in names:
                full_names[name].add(name)
    return {name for name, meanings in full_names.items() if len(meanings) > 1}


def _distinct(names: list[str]) -> list[str]:
    """A name that recurs is numbered from its second use."""
    taken = set(names)
    if len(taken) == len(names):
        return names
    uses: Counter[str] = Counter()
    result = []
    for name in names:
        uses[name] += 1
        while uses[name] > 1 and f"{name} #{uses[name]}" in taken:
            uses[name] += 1
        result.append(name if uses[name] == 1 else f"{name} #{uses[name]}")
    return result


@lru_cache(maxsize=64)
def model_of(basis: Basis, scope: Names, intercept: bool) -> Model:
    return Model(basis, scope, intercept)


def learned(basis: Basis, scope: Names, intercept: bool, survey: Survey) -> Basis:
    """The basis with all that it takes from the data, and from the rest of the model."""
    traits = traits_of(basis, scope)
    if traits.smooths:
        basis = with_smooths_settled(basis, scope, survey)
    basis = basis.learn(scope, survey)
    return (
        with_constant_placed(basis, scope, intercept)
        if traits.omits_constant or traits.smooths
        else basis
    )


def inputs_used(basis: Basis, scope: Names) -> Names:
    traits = traits_of(basis, scope)
    return scope if traits.inputs is traits.scope else traits.inputs
