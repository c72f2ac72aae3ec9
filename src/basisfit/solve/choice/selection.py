"""The record of an automatic choice."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from basisfit.numerics import Array
from basisfit.tabulate import aligned


class Candidate(NamedTuple):
    """With several targets, the last four have one value for each."""

    parameter: str  # "degree", "n" or "penalty"; with the inputs where several were chosen.
    value: float
    score: Any
    training_rms: Any
    held_out_rms: Any  # None where the criterion holds no rows out.
    chosen: Any


class Trials(NamedTuple):
    """The candidates for one parameter. All but `values` are (candidates, targets)."""

    parameter: str
    values: Array
    scores: Array
    training_rms: Array
    held_out_rms: Array | None
    chosen: Array


@dataclass(frozen=True, eq=False, repr=False)
class Selection(Sequence[Candidate]):
    """Every candidate that was scored. The highest log evidence wins, or the lowest of any other score."""

    criterion: str
    trials: tuple[Trials, ...]
    single_target: bool = False

    def plus(self, other: "Selection | None") -> "Selection":
        return self if other is None else replace(self, trials=self.trials + other.trials)

    def __iter__(self) -> Iterator[Candidate]:
        for parameter, values, *tables in self.trials:
            for row, value in enumerate(values.tolist()):
                cells = (
                    t if t is None else t[row, 0].item() if self.single_target else t[row].copy()
                    for t in tables
                )
                yield Candidate(parameter, value, *cells)

    def __len__(self) -> int:
        return sum(len(trials.values) for trials in self.trials)

    def __getitem__(self, index: Any) -> Any:
        return list(self)[index]

    def tables(self, most: int = 100) -> list[list[list[str]]]:
        """The first target's candidates for each parameter; those nearest the chosen one, if many."""
        score = "log evidence" if self.criterion == "evidence" else self.criterion
        tables = []
        for parameter, values, scores, training, held_out, chosen in self.trials:
            columns = [
                values,
                scores[:, 0],
                training[:, 0],
                *([] if held_out is None else [held_out[:, 0]]),
            ]
            header = [parameter, score, "training RMS", "held-out RMS"][: len(columns)]
            rows = [
                [*(f"{value:.6g}" for value in row), "chosen" * int(is_chosen)]
                for row, is_chosen in zip(np.transpose(columns), chosen[:, 0], strict=True)
            ]
            first = max(min(int(chosen[:, 0].argmax()) - most // 2, len(rows) - most), 0)
            tables.append([[*header, ""], *rows[first : first + most]])
        return tables

    def __repr__(self) -> str:
        return "\n\n".join("\n".join(aligned(table)) for table in self.tables())
