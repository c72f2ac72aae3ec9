"""Work on a formula that holds for any table with columns of the same names and kinds.

It takes longer than a small fit does, and a loop over tables would repeat it for each.
"""

from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Any, TypeVar, cast

from basisfit.errors import BasisfitError
from basisfit.io.columns import Kind
from basisfit.io.table import Table

_Plan = TypeVar("_Plan")
_Answers = dict[tuple[str, bool], Kind]

_MOST_KEPT = 64
_kept: dict[Hashable, tuple[Any, _Answers]] = {}


class _Watched:
    """A table that notes which kinds it was asked for."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self.answers: _Answers = {}

    def kind(self, name: str, *, numeric: bool = False) -> Kind:
        self.answers[name, numeric] = kind = self._table.kind(name, numeric=numeric)
        return kind

    def __getattr__(self, name: str) -> Any:
        return getattr(self._table, name)


def remembered(make: Callable[..., _Plan], table: Table, arguments: tuple[Hashable, ...]) -> _Plan:
    """make(table, *arguments), which may read the table's values only to word a refusal."""
    key = (make, arguments, tuple(table.names), tuple(table.data_names), table.options.lasting())
    plan, answers = _kept.get(key, (None, {}))
    if plan is None or not _agrees(table, answers):
        watched = _Watched(table)
        plan = make(cast(Table, watched), *arguments)
        if len(_kept) >= _MOST_KEPT:
            _kept.clear()
        _kept[key] = plan, watched.answers
    return cast(_Plan, plan)


def _agrees(table: Table, answers: _Answers) -> bool:
    with suppress(BasisfitError):  # Making the plan again refuses it, and points into the formula.
        return all(table.kind(name, numeric=way) == kind for (name, way), kind in answers.items())
    return False
