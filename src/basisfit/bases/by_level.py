"""A smooth for each level of a category: s(x, by=g)."""

from dataclasses import dataclass

from basisfit.bases.basis import Basis, Change, Composite, Names, Term, Variables
from basisfit.bases.interaction import Interaction


@dataclass(frozen=True, repr=False)
class ByLevel(Composite):
    """The columns of `smooth` times each of `levels`. Each level's are a term, with its own penalty."""

    smooth: Basis
    levels: Basis

    def children(self) -> tuple[Basis, Basis]:
        return self.smooth, self.levels

    def terms(self, inputs: Names, variables: Variables) -> list[Term]:
        (whole,) = Interaction("by", ((self.smooth, self.levels),)).terms(inputs, variables)
        (smooth,) = self.smooth.terms(inputs, variables)
        (levels,) = self.levels.terms(inputs, variables)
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

    def leaves(self, inputs: Names) -> list[tuple[Basis, Names]]:
        return self.smooth.leaves(inputs) + self.levels.leaves(inputs)

    def mapped(self, inputs: Names, change: Change) -> Basis:
        return ByLevel(self.smooth.mapped(inputs, change), self.levels.mapped(inputs, change))

    def rough_width(self, inputs: Names) -> int:
        return self.smooth.rough_width(inputs) * self.levels.rough_width(inputs)

    def __repr__(self) -> str:
        return f"{self.smooth!r} by {self.levels!r}"
