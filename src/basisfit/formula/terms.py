"""The algebra of terms: `+`, `-`, `:`, `*` and `.`, and how categories are coded in each.

The notation is that of Wilkinson and Rogers (1973), Applied Statistics 22, 392-399.
"""

from collections.abc import Callable, Sequence
from itertools import combinations
from typing import NamedTuple

from basisfit.formula.syntax import Node

MAX_TERMS = 20_000
MAX_FACTORS = 8

Factors = tuple[Node, ...]  # One term. The intercept has none.
_Terms = dict[frozenset[Node], Factors]


class Terms(NamedTuple):
    terms: list[Factors]
    intercept: bool


def expand(right: Node, others: Sequence[Node]) -> Terms:
    """The terms in the order written. `others` is what `.` stands for."""
    terms = _added({frozenset(): ()}, right, others)
    intercept = terms.pop(frozenset(), None) is not None
    return Terms(list(terms.values()), intercept)


def _added(terms: _Terms, node: Node, others: Sequence[Node], sign: str = "+") -> _Terms:
    if node.kind == "signed" or (node.kind == "sum" and sign == "+"):
        for operator, child in zip(node.text, node.children, strict=True):
            _added(terms, child, others, "+" if operator == sign else "-")
    elif node.kind == "number" and float(node.text) == 0:
        _added(terms, Node("number", "1"), others, "-" if sign == "+" else "+")
    elif sign == "+":
        for key, factors in _terms(node, others).items():
            terms.setdefault(key, factors)
    else:
        for key in _terms(node, others):
            terms.pop(key, None)
    _check_count(len(terms), node)
    return terms


def _terms(node: Node, others: Sequence[Node]) -> _Terms:
    if node.kind in ("sum", "signed"):
        return _added({}, node, others)
    if node.kind == "dot":
        return {frozenset([column]): (column,) for column in others}
    if node.kind == "number":
        if float(node.text) != 1:
            raise node.error(
                "Only 1 and 0 stand alone, for the intercept. Put arithmetic inside I(...)."
            )
        return {frozenset(): ()}
    if node.kind not in ("product", "colon"):
        return {frozenset([node]): (node,)}
    if "/" in node.text or any(child.kind == "number" for child in node.children):
        raise node.error(
            f"Between terms, * and : make interactions. For arithmetic, write I({node})."
        )
    terms = _terms(node.children[0], others)
    for child in node.children[1:]:
        more = _terms(child, others)
        _check_count(len(terms) * len(more), child)
        products = [tuple(dict.fromkeys(a + b)) for a in terms.values() for b in more.values()]
        # The last union restores the left side's order of factors in a term that both sides have.
        terms = terms | more | terms if node.kind == "product" else {}
        for factors in products:
            if len(factors) > MAX_FACTORS:
                raise child.error(f"An interaction may have at most {MAX_FACTORS} factors.")
            terms.setdefault(frozenset(factors), factors)
    if node.kind == "colon":
        return terms
    # As in R, a*b*c lists main effects before pairs, and pairs before the triple.
    return dict(sorted(terms.items(), key=lambda item: len(item[0])))


def _check_count(count: int, node: Node) -> None:
    if count > MAX_TERMS:
        raise node.error(f"This makes {count:,} terms, and the limit is {MAX_TERMS:,}.")


# The categories in a block of columns, and whether each keeps all its levels.
Coding = dict[Node, bool]


def codings(terms: Terms, is_category: Callable[[Node], bool]) -> list[list[Coding]]:
    """For each term, the blocks of columns that add what simpler terms do not already span.

    A category drops its first level where the term without it is spanned already, as in R.
    """
    spanned: set[frozenset[Node]] = {frozenset()} if terms.intercept else set()
    result: dict[int, list[Coding]] = {}
    for index, factors in sorted(enumerate(terms.terms), key=lambda item: len(item[1])):
        categories = [factor for factor in factors if is_category(factor)]
        numbers = frozenset(factors) - set(categories)
        subsets = (s for size in range(len(categories) + 1) for s in combinations(categories, size))
        new = [subset for subset in subsets if numbers | set(subset) not in spanned]
        spanned.update(numbers | set(subset) for subset in new)
        blocks = [dict.fromkeys(subset, False) for subset in new]
        while _absorb(blocks):
            pass
        result[index] = blocks
    return [result[index] for index in range(len(result))]


def _absorb(blocks: list[Coding]) -> bool:
    """A block, and the same block times a category's contrasts, make one with all its levels."""
    for (position, short), (_, long) in combinations(enumerate(blocks), 2):
        if len(long) == len(short) + 1 and short.items() <= long.items():
            (added,) = long.keys() - short.keys()
            if not long[added]:
                long[added] = True
                del blocks[position]
                return True
    return False
