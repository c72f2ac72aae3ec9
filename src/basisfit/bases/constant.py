"""Which term carries the constant in a model without an intercept."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import count

from basisfit.bases.base import Basis, Names, On, Sum
from basisfit.bases.category import Category
from basisfit.bases.interaction import Interaction
from basisfit.bases.spline import Spline


def with_constant_placed(basis: Basis, scope: Names, intercept: bool) -> Basis:
    """A learned basis whose first spline keeps all its B-splines, if nothing else spans the constant.

    Otherwise its curve would be pinned to 0 at the least x, which is an accident of the data.
    """
    leaves = [leaf for leaf, _ in basis.leaves(scope)]
    splines = [leaf for leaf in leaves if isinstance(leaf, Spline)]
    if not splines or (intercept and not any(spline.with_constant for spline in splines)):
        return basis
    terms = list(_factors_by_term(basis, scope))
    spanned = intercept or any(all(map(_sums_to_one, factors)) for factors in terms)
    carrier = None
    position = 0
    for factors in terms:
        if not spanned and len(factors) == 1 and isinstance(factors[0], Spline):
            carrier = position
            break
        position += len(factors)
    positions = count()

    def placed(leaf: Basis, _: Names) -> Basis:
        carries = next(positions) == carrier
        return replace(leaf, with_constant=carries) if isinstance(leaf, Spline) else leaf

    return basis.mapped(scope, placed)


def _sums_to_one(factor: Basis) -> bool:
    return isinstance(factor, Category) and factor.all_levels


def _factors_by_term(basis: Basis, scope: Names) -> Iterator[list[Basis]]:
    """The leaves, in their order, grouped by the product that they stand in."""
    if isinstance(basis, Sum):
        for part in basis.parts:
            yield from _factors_by_term(part, scope)
    elif isinstance(basis, On):
        yield from _factors_by_term(basis.basis, basis.picked(scope))
    elif isinstance(basis, Interaction):
        for block in basis.blocks:
            if len(block) == 1:
                yield from _factors_by_term(block[0], scope)
            else:
                yield [leaf for factor in block for leaf, _ in factor.leaves(scope)]
    else:
        yield [leaf for leaf, _ in basis.leaves(scope)]
