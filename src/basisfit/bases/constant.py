"""Which term carries the constant in a model without an intercept."""

from dataclasses import replace
from itertools import count

from basisfit.bases.basis import Basis, Names


class OmitsConstant(Basis):
    """Functions that sum to 1. The first gives way to the intercept, unless it is `with_constant`."""

    with_constant: bool
    omits_constant = True

    def spans_constant(self) -> bool:
        return self.with_constant

    def carrying_constant(self, carries: bool) -> Basis:
        return replace(self, with_constant=carries)  # type: ignore[type-var]


def with_constant_placed(basis: Basis, scope: Names, intercept: bool) -> Basis:
    """A learned basis whose first spline keeps all its B-splines, if nothing else spans the constant.

    Otherwise its curve would be pinned to 0 at the least x, which is an accident of the data.
    """
    candidates = [leaf for leaf, _ in basis.leaves(scope) if leaf.omits_constant]
    if not candidates or (intercept and not any(leaf.spans_constant() for leaf in candidates)):
        return basis
    carrier = None if intercept else _carrier(basis.factors_by_term(scope))
    positions = count()
    return basis.mapped(scope, lambda leaf, _: leaf.carrying_constant(next(positions) == carrier))


def _carrier(terms: list[list[Basis]]) -> int | None:
    """The position among the leaves of the first that can carry the constant, if one is needed."""
    if any(all(f.spans_constant() and not f.omits_constant for f in factors) for factors in terms):
        return None
    position = 0
    for factors in terms:
        if len(factors) == 1 and factors[0].omits_constant:
            return position
        position += len(factors)
    return None
