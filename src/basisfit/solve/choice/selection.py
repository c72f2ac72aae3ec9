"""The record of an automatic choice."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, overload

import numpy as np
from numpy.typing import ArrayLike

from basisfit.numerics import Array
from basisfit.tabulate import Parts, Tabular, aligned, as_html


class Candidate(NamedTuple):
    """One value that an automatic choice tried.

    With several targets, the last four attributes are arrays with one value for each.

    Attributes
    ----------
    parameter : str
        "degree", "n" or "penalty", with the names of its inputs where several were chosen.
    value : float
        The value that was tried.
    score : float or ndarray
        Its score under the selection's criterion.
    training_rms : float or ndarray
        The root mean square error on the rows that it was fitted to.
    held_out_rms : float, ndarray or None
        The same on held-out rows. None where the criterion holds no rows out.
    chosen : bool or ndarray
        Whether it won.

    Examples
    --------
    >>> x = np.linspace(0, 1, 40)
    >>> fit = bf.fit(x, x**2 + 0.01 * np.cos(99 * x), bf.Polynomial("auto"))
    >>> [(each.parameter, each.value) for each in fit.selection if each.chosen]
    [('degree', 2)]
    """

    parameter: str
    value: float
    score: float | Array
    training_rms: float | Array
    held_out_rms: float | Array | None
    chosen: bool | Array


class Trials(NamedTuple):
    """The candidates for one parameter. All but `values` are (candidates, targets)."""

    parameter: str
    values: Array
    scores: Array
    training_rms: Array
    held_out_rms: Array | None
    chosen: Array


@dataclass(frozen=True, eq=False, repr=False)
class Selection(Tabular, Sequence[Candidate]):
    """The sequence of every `Candidate` that was scored, as `Fit.selection` gives it.

    Attributes
    ----------
    criterion : str
        What scored them. The highest log evidence wins, or the lowest of any other score.
    trials : tuple of Trials
        The same figures as arrays, with one entry for each parameter that was chosen.
    single_target : bool
        Whether each candidate holds numbers, and not arrays with a value for each target.
    widening : float or ndarray
        What multiplies the variance of the curve, to allow for having chosen its sizes.
    remarks : tuple of str
        Where a limit, and not the criterion, decided a size.

    Examples
    --------
    >>> x = np.linspace(0, 1, 40)
    >>> fit = bf.fit(x, x**2 + 0.01 * np.cos(99 * x), bf.Polynomial("auto"), criterion="bic")
    >>> fit.selection.criterion
    'bic'
    >>> min(fit.selection, key=lambda candidate: candidate.score).value
    2
    """

    criterion: str
    trials: tuple[Trials, ...]
    single_target: bool = False
    widening: Array | float = 1.0
    remarks: tuple[str, ...] = ()

    def plus(self, other: "Selection | None") -> "Selection":
        """Join the records of two choices.

        Parameters
        ----------
        other : Selection or None
            A later choice, if there was one.

        Returns
        -------
        Selection
            These candidates, followed by the other's.

        Examples
        --------
        >>> chosen = bf.fit([1, 2, 3, 4], [1, 3, 2, 5], bf.Polynomial("auto")).selection
        >>> len(chosen.plus(chosen)) == 2 * len(chosen)
        True
        """
        return self if other is None else replace(self, trials=self.trials + other.trials)

    def __iter__(self) -> Iterator[Candidate]:
        def cell(table: Array, row: int) -> float | Array:
            return table[row, 0].item() if self.single_target else table[row].copy()

        for parameter, values, scores, training, held_out, chosen in self.trials:
            for row, value in enumerate(values.tolist()):
                yield Candidate(
                    parameter=parameter,
                    value=value,
                    score=cell(scores, row),
                    training_rms=cell(training, row),
                    held_out_rms=None if held_out is None else cell(held_out, row),
                    chosen=chosen[row, 0].item() if self.single_target else chosen[row].copy(),
                )

    def __len__(self) -> int:
        return sum(len(trials.values) for trials in self.trials)

    @overload
    def __getitem__(self, index: int) -> Candidate: ...
    @overload
    def __getitem__(self, index: slice) -> list[Candidate]: ...
    def __getitem__(self, index: int | slice) -> Candidate | list[Candidate]:
        return list(self)[index]

    def tables(self, most: int = 100) -> list[list[list[str]]]:
        """The first target's candidates as text.

        Parameters
        ----------
        most : int
            The most candidates in a table. Those nearest the chosen one are kept.

        Returns
        -------
        list
            A table for each parameter: a list of rows of cells, with the header first.

        Examples
        --------
        >>> x = np.linspace(0, 1, 40)
        >>> bf.fit(x, np.exp(x), bf.Polynomial("auto"), criterion="bic").selection.tables()[0][0]
        ['degree', 'bic', 'training RMS', '']
        """
        score = "log evidence" if self.criterion == "evidence" else self.criterion
        return [_table(trials, score, most) for trials in self.trials]

    def _parts(self) -> Parts:
        candidates = list(self)
        fields = {name: [getattr(each, name) for each in candidates] for name in Candidate._fields}
        labels: dict[str, ArrayLike] = {
            "parameter": fields.pop("parameter"),
            "value": np.array(fields.pop("value"), float),
        }
        if self.trials[0].held_out_rms is None:
            del fields["held_out_rms"]
        return labels, fields

    def _repr_html_(self) -> str:
        return "".join(map(as_html, self.tables()))

    def __repr__(self) -> str:
        return "\n\n".join("\n".join(aligned(table)) for table in self.tables())


def _table(trials: Trials, score: str, most: int) -> list[list[str]]:
    header = [trials.parameter, score, "training RMS"]
    columns = [trials.values, trials.scores[:, 0], trials.training_rms[:, 0]]
    if trials.held_out_rms is not None:
        header.append("held-out RMS")
        columns.append(trials.held_out_rms[:, 0])
    chosen = trials.chosen[:, 0]
    rows = [
        [*(f"{value:.6g}" for value in row), "chosen" if is_chosen else ""]
        for row, is_chosen in zip(np.transpose(columns), chosen, strict=True)
    ]
    first = max(min(int(chosen.argmax()) - most // 2, len(rows) - most), 0)
    return [[*header, ""], *rows[first : first + most]]
