"""What streams and groups share: one summary, made before any choice, and no second look."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from basisfit.bases.base import Basis, Names
from basisfit.errors import BasisfitError
from basisfit.io.rows import Block
from basisfit.model.model import Model, model_of
from basisfit.solve.choice.sizes import candidates, open_slots, with_sizes
from basisfit.summary.summary import Summary


def refuse_open_counts(basis: Basis, scope: Names) -> None:
    if not all(leaf.is_nested for leaf, _ in open_slots(basis, scope)):
        raise BasisfitError(
            'An "auto" count tries other functions for each size, which needs the rows again. Give '
            'a generous count, and solve with penalty="auto".'
        )


def largest_model(basis: Basis, scope: Names, intercept: bool) -> Model:
    """With each "auto" degree at its highest, so that its summary holds all the lower ones."""
    slots = candidates(basis, scope, intercept, None)
    return model_of(
        with_sizes(basis, scope, {slot: sizes[-1] for slot, sizes in slots.items()}),
        scope,
        intercept,
    )


@dataclass
class OneSummary:
    """Stands in for the rows in the search that files and arrays also use."""

    summary: Summary
    read_rows: Callable[[], Block] | None = None
    survey: None = None

    def model(self, basis: Basis) -> Model:
        whole = self.summary.design.model
        return whole if basis == whole.basis else model_of(basis, whole.scope, whole.intercept)

    def summaries(self, models: Sequence[Model]) -> list[Summary]:
        return list(map(self.summary.restricted, models))
