"""A smooth for each level of a category: s(x, by=g)."""

from dataclasses import dataclass

from basisfit.bases.basis import Names, Product, Term, Variables
from basisfit.bases.interaction import Interaction


@dataclass(frozen=True, repr=False)
class ByLevel(Product):
    """A smooth times a category. Each level's columns are a term, with a penalty of its own."""

    def terms(self, inputs: Names, variables: Variables) -> list[Term]:
        (whole,) = Interaction("by", ((self.left, self.right),)).terms(inputs, variables)
        (smooth,) = self.left.terms(inputs, variables)
        (levels,) = self.right.terms(inputs, variables)
        width = len(smooth.columns)
        return [
            whole._replace(
                name=f"{smooth.name}:{level}",
                columns=whole.columns[start : start + width],
                column_names=whole.column_names[start : start + width],
            )
            for start, level in zip(
                range(0, len(whole.columns), width), levels.column_names, strict=True
            )
        ]

    def __repr__(self) -> str:
        return f"{self.left!r} by {self.right!r}"
