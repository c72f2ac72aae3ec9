"""One term of a formula."""

from dataclasses import dataclass, replace
from itertools import product
from math import prod

from basisfit.bases.base import Basis, Names, Survey, Term, Variables, check_width


@dataclass(frozen=True, repr=False)
class Interaction(Basis):
    """Blocks of columns, each the product of its factors, the first varying fastest as in R."""

    name: str
    blocks: tuple[tuple[Basis, ...], ...]

    def terms(self, inputs: Names, variables: Variables) -> list[Term]:
        parts = [[factor.terms(inputs, variables) for factor in block] for block in self.blocks]
        if len(parts) == 1 == len(parts[0]):  # A lone factor keeps its own terms and their names.
            return [term for term in parts[0][0] if term.columns]
        columns, names = [], []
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
        return (
            [Term(self.name, tuple(dict.fromkeys(self.uses(inputs))), columns, names)]
            if columns
            else []
        )

    def learn(self, inputs: Names, survey: Survey) -> Basis:
        return replace(
            self,
            blocks=tuple(tuple(f.learn(inputs, survey) for f in block) for block in self.blocks),
        )

    def uses(self, inputs: Names) -> Names:
        return tuple(
            name for block in self.blocks for factor in block for name in factor.uses(inputs)
        )

    def __repr__(self) -> str:
        return " + ".join(" * ".join(map(repr, block)) for block in self.blocks)
