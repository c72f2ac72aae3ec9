"""What kinds of simple bases a model has. Every stage of a fit asks, so the last answer is kept."""

from typing import NamedTuple

from basisfit.bases.basis import Basis, Names
from basisfit.bases.shapes import shapes_of


class Traits(NamedTuple):
    basis: Basis
    scope: Names
    inputs: Names  # Those of the scope that it uses.
    smooths: bool
    has_open_sizes: bool
    has_shapes: bool
    omits_constant: bool


_last: list[Traits] = []


def traits_of(basis: Basis, scope: Names) -> Traits:
    for traits in _last:
        if traits.basis is basis and traits.scope == scope:
            return traits
    leaves = basis.leaves(scope)
    inputs = scope
    if not leaves or leaves[0][1] is not scope:
        used = {name for _, names in leaves for name in names}
        inputs = tuple(name for name in scope if name in used)
    traits = Traits(
        basis=basis,
        scope=scope,
        inputs=inputs,
        smooths=any(leaf.smooths for leaf, _ in leaves),
        has_open_sizes=any(leaf.auto_sizes(names) for leaf, names in leaves),
        has_shapes=any(shapes_of(leaf) for leaf, _ in leaves),
        omits_constant=any(leaf.omits_constant for leaf, _ in leaves),
    )
    _last[:] = [traits]
    return traits
