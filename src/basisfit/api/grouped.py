"""`lm_by`, for one fit per group."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import numpy as np

from basisfit.api.one_pass import OneSummary, largest_model, refuse_open_counts
from basisfit.api.pipeline import fit_data, usable
from basisfit.api.tables import table_for
from basisfit.bases.base import Basis
from basisfit.checks import one_of
from basisfit.choice.structure import open_slots
from basisfit.errors import BasisfitError
from basisfit.numerics.threads import serial_blas
from basisfit.options import Options, Prior
from basisfit.result.fit import Fit
from basisfit.sources.series import is_pandas
from basisfit.storage import document, parts
from basisfit.summary.summary import Summary
from basisfit.summary.survey import SourceSurvey, no_usable_rows

if TYPE_CHECKING:
    from basisfit.formula.reader import FormulaReader
    from basisfit.groups.fits import Fits
    from basisfit.groups.stack import Stack


def lm_by(
    formula: str,
    data: Any,
    by: str | Sequence[str],
    *,
    intercept: bool = True,
    weights: Any = None,
    y_std: Any = None,
    penalty: Any = 0.0,
    penalize_intercept: bool = False,
    prior: Prior | None = None,
    criterion: str = "evidence",
    missing: str = "drop",
    **reading: Any,
) -> "Fits":
    """Fit a formula to each group of rows that share their value in the column, or columns, `by`.

    The options are those of `lm`. Knots, centres and levels are learned from all the rows, so
    that coefficients compare across groups. A degenerate group is flagged and stops nothing.
    """
    from basisfit.formula.binding import bind
    from basisfit.groups.stack import Stack, stack_of
    from basisfit.sources.keys import grouping, settled_keys

    options = Options.checked(intercept, penalty, penalize_intercept, prior, criterion)
    one_of("missing", missing, ("drop", "raise"))
    one_of("For groups, criterion", criterion, ("evidence", "gcv", "aic", "bic"))
    names = (by,) if isinstance(by, str) else tuple(by) if isinstance(by, list | tuple) else ()
    if not names or not all(isinstance(name, str) for name in names):
        raise BasisfitError(f"by is {by!r}; give a column's name, or a list of names.")
    names = tuple(dict.fromkeys(names))
    table = table_for(formula, data, reading, [weights, y_std, *names])
    basis, intercept, source = bind(
        formula,
        table,
        intercept=options.intercept,
        weights=weights,
        y_std=y_std,
        refuse_missing=missing == "raise",
        by=names,
    )
    scope = source.labels.inputs
    refuse_open_counts(basis, scope)
    with np.errstate(all="ignore"), serial_blas():
        basis = basis.learn(scope, SourceSurvey(source))
        model = largest_model(basis, scope, intercept)
        stack = source.fold_batches(
            lambda batch: stack_of(
                source.rows(batch), *grouping(batch.columns[-len(names) :]), model
            ),
            Stack.merge,
        )
        # Whether a column holds numbers is known only once all its keys have been seen.
        keys, matchings = settled_keys(table, names, stack.keys, stack.tallies[:, 0])
        source.with_reader(keys=matchings)
        if missing == "raise" and None in keys:
            raise BasisfitError(
                f"The group is missing in the rows marked {stack.keys[keys.index(None)]!r}. "
                'Fill it in, or pass missing="drop".'
            )
        stack = stack.renamed(keys)
    if not stack.tallies[:, 0].any():
        raise no_usable_rows(int(stack.tallies[:, 1].sum()) + stack.ungrouped)
    fits = _fits(
        stack, source.reader, names, basis, options._replace(intercept=intercept), is_pandas(data)
    )
    fits._report()
    return fits


def _fits(
    stack: "Stack",
    reader: "FormulaReader",
    by: tuple[str, ...],
    basis: Basis,
    options: Options,
    as_pandas: bool = False,
) -> "Fits":
    from basisfit.groups.fits import Fits

    plain = not (
        options.penalty
        or options.prior
        or stack.model.smooths
        or open_slots(basis, stack.model.scope)
    )
    recipe = _Recipe(basis, reader, options)
    fits = Fits(stack, reader, by, recipe.solve, plain=plain, save=recipe.save, as_pandas=as_pandas)
    if not plain and np.isnan(fits.coef).all():
        fits._fit_at(int(fits.n.argmax()))  # What stops every group is the options' fault.
    return fits


class _Recipe:
    """How each group is solved. A saved file holds the summaries and this, and is solved again."""

    def __init__(self, basis: Basis, reader: "FormulaReader", options: Options) -> None:
        self.basis, self.reader, self.options = basis, reader, options

    def solve(self, summary: Summary) -> Fit:
        return fit_data(
            OneSummary(usable(summary)),
            self.basis,
            self.reader.labels.inputs,
            self.reader,
            self.options,
        )

    def save(self, fits: "Fits", path: Any) -> None:
        from basisfit.groups.stack import ARRAYS

        prior, stack = self.options.prior, fits._stack
        content = {
            "basis": parts.basis_json(self.basis),
            "reader": parts.reader_json(self.reader),
            "options": self.options._asdict()
            | {"prior": prior and {k: document.packed(v) for k, v in asdict(prior).items()}},
            "by": fits.by,
            "keys": stack.keys,
            "ungrouped": stack.ungrouped,
            **{name: document.packed(getattr(stack, name)) for name in ARRAYS},
        }
        document.write(path, "groups", content, self.reader.paths)


def fits_from(content: document.Json) -> "Fits":
    from basisfit.groups.stack import ARRAYS, Stack

    reader, basis, given = (
        parts.reader_from(content["reader"]),
        parts.basis_from(content["basis"]),
        content["options"],
    )
    prior = given["prior"] and Prior(
        **{name: document.optional(value, ()) for name, value in given["prior"].items()}
    )
    options, by = Options.checked(**given | {"prior": prior}), document.texts(content["by"])
    model = largest_model(basis, reader.labels.inputs, options.intercept)
    keys: list[Any] = [
        document.texts(key) if len(by) > 1 else document.texts([key])[0] for key in content["keys"]
    ]
    count, targets = len(keys), len(reader.labels.targets)
    size = model.width + targets
    shapes = (
        (count, size, size),
        (count, sum(model.piece_widths) + targets),
        (count, 4),
        (count, 2, len(model.inputs)),
    )
    arrays = (
        document.unpacked(content[name], shape) for name, shape in zip(ARRAYS, shapes, strict=True)
    )
    if not by or not keys or model.inputs != reader.labels.inputs:
        raise ValueError("its parts disagree")
    return _fits(Stack(model, keys, *arrays, int(content["ungrouped"])), reader, by, basis, options)  # type: ignore[call-arg]
