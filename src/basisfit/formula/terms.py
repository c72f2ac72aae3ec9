"""The algebra of terms: `+`, `-`, `:`, `*`, `^` and `.`, and how categories are coded in each.

The notation is that of Wilkinson and Rogers (1973), Applied Statistics 22, 392-399.
"""

from collections.abc import Callable, Sequence
from itertools import chain, combinations, product
from math import comb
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
    if node.kind == "power" and node.children[0].kind in ("sum", "dot"):
        return _crossed(node, others)
    if node.kind not in ("product", "colon"):
        return {frozenset([node]): (node,)}
    if "/" in node.text or any(child.kind in ("number", "pi") for child in node.children):
        raise node.error(
            f"Between terms, * and : make interactions. For arithmetic, write I({node})."
        )
    terms = _terms(node.children[0], others)
    for child in node.children[1:]:
        more = _terms(child, others)
        products = _products(terms, more, child)
        # The last union restores the left side's order of factors in a term that both sides have.
        terms = terms | more | terms if node.kind == "product" else {}
        terms |= {key: factors for key, factors in products.items() if key not in terms}
    return terms if node.kind == "colon" else _by_order(terms)


def _products(left: _Terms, right: _Terms, node: Node) -> _Terms:
    _check_count(len(left) * len(right), node)
    terms: _Terms = {}
    for first, second in product(left.values(), right.values()):
        factors = tuple(dict.fromkeys(first + second))
        _check_factors(len(factors), node)
        terms.setdefault(frozenset(factors), factors)
    return terms


def _by_order(terms: _Terms) -> _Terms:
    """As in R, a*b*c lists main effects before pairs, and pairs before the triple."""
    return dict(sorted(terms.items(), key=lambda item: len(item[0])))


def _crossed(node: Node, others: Sequence[Node]) -> _Terms:
    """(a + b + c)^2: the terms, and the products of up to so many of them."""
    base, exponent = node.children
    is_whole = exponent.kind == "number" and exponent.text.isdecimal() and int(exponent.text) > 0
    parts = base.children if base.kind == "sum" else ()
    # In R, (x - 1)^2 and (a - b)^2 are x and a, which no one who writes them means.
    subtracts = "-" in base.text and not any(part.kind == "dot" for part in parts)
    if not is_whole or subtracts or not all(map(_names_terms, parts)):
        raise node.error(
            f"Between terms, ^ crosses a sum of them, as in (a + b + c)^2. For the power, write "
            f"I({node})."
        )
    simple = list(_terms(base, others).values())
    sizes = range(1, min(int(exponent.text), len(simple)) + 1)
    _check_factors(len(sizes), node)
    _check_count(sum(comb(len(simple), size) for size in sizes), node)
    terms: _Terms = {}
    for chosen in chain.from_iterable(combinations(simple, size) for size in sizes):
        factors = tuple(dict.fromkeys(chain(*chosen)))
        _check_factors(len(factors), node)
        terms.setdefault(frozenset(factors), factors)
    return _by_order(terms)


def _names_terms(node: Node) -> bool:
    if node.kind in ("sum", "product", "colon"):
        return "/" not in node.text and all(map(_names_terms, node.children))
    return node.kind not in ("number", "pi", "signed")


def _check_factors(count: int, node: Node) -> None:
    if count > MAX_FACTORS:
        raise node.error(f"An interaction may have at most {MAX_FACTORS} factors.")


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
