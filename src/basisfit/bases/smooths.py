"""What a smooth takes from its place in the model: its kind, and its share of the rows."""

from dataclasses import replace
from itertools import islice
from math import prod

from basisfit.bases.basis import Basis, Names, On, Product, Sum, Survey
from basisfit.bases.cyclic import FIRST_SIZE, Cyclic
from basisfit.bases.spline import Smooth
from basisfit.bases.surface import Surface, shared_by, surface_for_product
from basisfit.errors import BasisfitError, listing

_SHARED_COLUMNS = 360  # That the copies of a smooth start with, as the work grows with their cube.
_MOST_COLUMNS = 3000
_LEAST_SIZE = 5
_FEW = 10  # Functions that a copy has however few its rows.
_ROWS_PER_FUNCTION = 3


def with_smooths_settled(basis: Basis, scope: Names, survey: Survey) -> Basis:
    """Cyclic smooths learned, and open sizes divided among the copies that a product makes."""
    if not any(leaf.smooths for leaf, _ in basis.leaves(scope)):
        return basis
    basis = _with_surfaces(basis, scope)
    copies = _copies(basis, scope)

    def settled(leaf: Basis, names: Names) -> Basis:
        count = copies[leaf, names] if leaf.can_grow() else 1
        most = max(_SHARED_COLUMNS // count, _LEAST_SIZE)
        if count > 1 and isinstance(leaf, Surface):
            leaf = shared_by(leaf, count, most, names, survey)
        elif isinstance(leaf, Smooth) and (count > 1 or leaf.period):
            if count > 1:
                most = min(
                    most, max(len(survey.sample(names)) // count // _ROWS_PER_FUNCTION, _FEW)
                )
            curves = [_curve(leaf, name, most, survey) for name in names]
            each = tuple(On(curve, (i,)) for i, curve in enumerate(curves))
            leaf = Sum(each) if len(names) > 1 else curves[0]
        if count > 1 and count * leaf.estimated_width(names) > _MOST_COLUMNS:
            raise BasisfitError(
                f"The model has {count:,} smooths of {listing(names)}, which are too many to fit "
                "together. Use bf.lm_by, which fits each group on its own."
            )
        return leaf

    return basis.mapped(scope, settled)


def _with_surfaces(basis: Basis, scope: Names) -> Basis:
    if isinstance(basis, Sum):
        return Sum(tuple(_with_surfaces(part, scope) for part in basis.parts))
    if isinstance(basis, Product) and not any(isinstance(side, Sum) for side in basis.children()):
        leaves = basis.leaves(scope)
        smooths = [leaf for leaf, _ in leaves if isinstance(leaf, Smooth)]
        inputs = [name for _, names in leaves for name in names]
        if len(smooths) == len(inputs) == len(set(inputs)) and (
            one := surface_for_product(smooths)
        ):
            return one.on(inputs)
    return basis


def _curve(smooth: Smooth, name: str, most: int, survey: Survey) -> Basis:
    if smooth.period is None:
        alone = smooth.learn((name,), survey)
        return alone if alone.estimated_width((name,)) <= most else replace(smooth, n=most)
    if smooth.n is None and smooth.domain is None:
        values = survey.sample((name,))[:, 0]
        cyclic = Cyclic.suited_to(values, float(smooth.period), min(most, FIRST_SIZE))
        return replace(cyclic, n=max(cyclic.n, smooth.degree), degree=smooth.degree)
    return Cyclic(int(smooth.n or FIRST_SIZE), float(smooth.period), smooth.degree)


def _copies(basis: Basis, scope: Names) -> dict[tuple[Basis, Names], int]:
    """How many columns multiply each leaf, over all the terms that it is in."""
    leaves = iter(basis.leaves(scope))
    copies: dict[tuple[Basis, Names], int] = {}
    for term in basis.factors_by_term(scope):
        factors = list(islice(leaves, len(term)))
        # Two open smooths in one product each take a share of the columns.
        widths = [2 * _FEW if leaf.can_grow() else _widest(leaf, on) for leaf, on in factors]
        for i, factor in enumerate(factors):
            copies[factor] = copies.get(factor, 0) + prod(widths[:i] + widths[i + 1 :])
    return {factor: max(count, 1) for factor, count in copies.items()}


def _widest(leaf: Basis, names: Names) -> int:
    """Streams and groups settle their smooths before any "auto" size is chosen."""
    sizes = leaf.auto_sizes(names)
    return (leaf.sized(sizes[-1]) if sizes else leaf).estimated_width(names)
