"""What s() means beyond one curve: `by=`, several columns, and products of smooths."""

from basisfit.bases.spline import Smooth
from basisfit.bases.surface import surface_for_product
from basisfit.formula.factors import Factor, by_of
from basisfit.formula.syntax import Node
from basisfit.formula.terms import Factors


def with_by_factors(terms: list[Factors]) -> list[Factors]:
    """s(x, by=g) is a product with g."""

    def multiplied(term: Factors) -> Factors:
        named = [node for node in term if by_of(node)]
        if named and len(term) > 1:
            raise named[0].error("A smooth with by= stands alone. For a product, write s(x):g:h.")
        return (*term, *filter(None, map(by_of, named)))

    return list(map(multiplied, terms))


def with_surfaces(terms: list[Factors], factors: dict[Node, Factor]) -> list[Factors]:
    """A product of smooths whose size is open is one surface, which holds the smooths themselves.

    The surfaces are added to `factors`.
    """
    surfaces = {}
    for term in terms:
        curves = [node for node in term if isinstance(factors[node].basis, Smooth)]
        smooths = [each for node in curves if isinstance(each := factors[node].basis, Smooth)]
        inputs = tuple(dict.fromkeys(factors[node].inputs[0] for node in curves))
        if len(inputs) == len(curves) and (surface := surface_for_product(smooths)):
            node = Node(
                "colon", ":" * len(curves), tuple(curves), curves[0].source, curves[0].start
            )
            node = next((old for old in factors if set(old.children) == set(curves)), node)
            factors.setdefault(node, Factor(surface, inputs))
            surfaces[term] = node, frozenset(curves), frozenset(term) - set(curves)

    def is_held(term: Factors) -> bool:
        return any(rest < set(term) < rest | curves for _, curves, rest in surfaces.values())

    def rewritten(term: Factors) -> Factors:
        if term not in surfaces:
            return term
        node, curves, _ = surfaces[term]
        return tuple(dict.fromkeys(node if factor in curves else factor for factor in term))

    return [rewritten(term) for term in terms if not is_held(term)]
