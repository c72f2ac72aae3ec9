"""One term of a formula."""

from dataclasses import dataclass, replace
from itertools import product
from math import prod

from basisfit.bases.basis import (
    Basis,
    Change,
    Composite,
    Monomial,
    Names,
    Term,
    Variables,
    check_width,
)


@dataclass(frozen=True, repr=False)
class Interaction(Composite):
    """Blocks of columns, each the product of its factors, the first varying fastest as in R."""

    name: str
    blocks: tuple[tuple[Basis, ...], ...]

    def children(self) -> list[Basis]:
        return [factor for block in self.blocks for factor in block]

    def terms(self, inputs: Names, variables: Variables) -> list[Term]:
        parts = [[factor.terms(inputs, variables) for factor in block] for block in self.blocks]
        if len(parts) == 1 == len(parts[0]):  # A lone factor keeps its own terms and their names.
            return [term for term in parts[0][0] if term.columns]
        columns: list[Monomial] = []
        names = []
        for block in parts:
            factors = [
                [pair for t in terms for pair in zip(t.columns, t.column_names, strict=True)]
                for terms in block
            ]
            check_width(len(columns) + prod(map(len, factors)), f"The term {self.name}")
            for chosen in product(*reversed(factors)):
                columns.append(
                    tuple(sorted(variable for column, _ in chosen for variable in column))
                )
                names.append(":".join(name for _, name in reversed(chosen)) or self.name)
        used = tuple(dict.fromkeys(name for _, each in self.leaves(inputs) for name in each))
        bounded = all(
            t.is_bounded or len(t.columns) == 1 for block in parts for terms in block for t in terms
        )
        return [Term(self.name, used, columns, names, bounded)] if columns else []

    def leaves(self, inputs: Names) -> list[tuple[Basis, Names]]:
        return [leaf for block in self.blocks for factor in block for leaf in factor.leaves(inputs)]

    def factors_by_term(self, inputs: Names) -> list[list[Basis]]:
        terms = []
        for block in self.blocks:
            if len(block) == 1:
                terms += block[0].factors_by_term(inputs)
            else:
                terms.append([leaf for factor in block for leaf, _ in factor.leaves(inputs)])
        return terms

    def mapped(self, inputs: Names, change: Change) -> Basis:
        return replace(
            self,
            blocks=tuple(tuple(f.mapped(inputs, change) for f in block) for block in self.blocks),
        )

    def estimated_width(self, inputs: Names) -> int:
        return sum(
            prod(factor.estimated_width(inputs) for factor in block) for block in self.blocks
        )

    def __repr__(self) -> str:
        return " + ".join(" * ".join(map(repr, block)) for block in self.blocks)
