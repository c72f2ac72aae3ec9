"""A formula joined to a table: the basis to fit, and the source of its rows."""

from collections.abc import Sequence
from typing import NamedTuple

from basisfit.formula.effects import learn_effects
from basisfit.formula.levels import learn_levels
from basisfit.formula.plan import parsed, plan_of
from basisfit.formula.plan_cache import remembered
from basisfit.formula.reader import FormulaSource
from basisfit.formula.source import TableSource
from basisfit.io.table import Table
from basisfit.model.specification import RowOptions, Specification


class Bound(NamedTuple):
    spec: Specification  # With its basis, and that of the noise's terms.
    source: FormulaSource


def bind(
    formula: str,
    table: Table,
    spec: Specification,
    given: RowOptions,
    by: Sequence[str] = (),
    aside: Sequence[str] = (),
    *,
    with_effects: bool = False,
) -> Bound:
    """Columns that the options name are, like the targets, no part of `.`."""
    parsed(formula)
    arguments = (formula, spec, given, tuple(by), tuple(aside), with_effects)
    # Other options may hold the user's arrays, which must not be kept.
    options = (*given, spec.noise, spec.criterion, spec.bounds, spec.through)
    is_text = all(each is None or isinstance(each, str) for each in options)
    plan = remembered(plan_of, table, arguments) if is_text else plan_of(table, *arguments)
    source = TableSource(
        table,
        plan.reader,
        given.weights,
        given.y_std,
        with_targets=True,
        fitting=True,
        side=plan.reader.side_names,
        by=by,
    )
    source.settle_keys(first=len(by))
    effects = learn_effects(source)
    learn_levels(source)
    learned = source.reader
    spec, settled = plan.settled(table, learned)
    source.with_reader(notes=table.notes, paths=table.paths, **settled)
    return Bound(spec if effects is None else spec._replace(effects=effects), source)
