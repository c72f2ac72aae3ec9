"""A small calibration's own standards, read back through its curve."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from basisfit.errors import BasisfitError
from basisfit.formula.reader import as_formula_reader
from basisfit.formula.readings import calendar_columns, category_of, is_level_test, readings_in
from basisfit.formula.syntax import Node
from basisfit.inference.calibration.inversion import invert
from basisfit.inference.calibration.monotone import monotone
from basisfit.inference.fitted import FittedModel
from basisfit.inference.prediction import rowwise
from basisfit.inference.prediction.original_scale import undone
from basisfit.inference.questions.axis import axis_of, numeric_columns
from basisfit.io.rows import Rows
from basisfit.numerics import Array

_MOST_ROWS = 200
_MOST_SETTINGS = 12
_KNOWN_DIGITS = 12  # Of an x that comes back through a transform.


class Standards(NamedTuple):
    """In the order of their settings, and then of x."""

    name: str
    settings: list[dict[str, str]]  # Each distinct set of the categories' levels.
    setting: Array  # Each row's place among them.
    x: Array
    y: Array
    residuals: Array
    rows: Rows  # As they were fitted.


def standards_of(fitted: FittedModel, target: int) -> Standards | None:
    """None unless the fit holds all its rows, and has one numeric column beside any categories."""
    sample = fitted.summary.sample
    names = numeric_columns(fitted.reader)
    if sample is None or not len(sample.x) == fitted.summary.tally.n <= _MOST_ROWS:
        return None
    if fitted.solution.effects is not None:
        return None
    reader = as_formula_reader(fitted.reader)
    readings = readings_in(*reader.input_nodes).values()
    if reader.offset or calendar_columns(reader.input_nodes) or any(map(is_level_test, readings)):
        return None  # The rows that a fit keeps do not tell these columns' values.
    if len(names) != 1 or reader.kinds[names[0]].name != "number" or fitted.quantile:
        return None
    nodes = dict(enumerate(reader.input_nodes))
    categories = {i: name for i, node in nodes.items() if (name := category_of(node))}
    codes, setting = np.unique(sample.x[:, list(categories)], axis=0, return_inverse=True)
    x = _column({i: node for i, node in nodes.items() if i not in categories}, sample.x)
    if x is None or len(codes) > _MOST_SETTINGS:
        return None
    settings = [
        {
            name: reader.levels[name].labels[int(code)]
            for name, code in zip(categories.values(), row, strict=True)
        }
        for row in codes
    ]
    rows = Rows.of(sample, fitted.reader.labels)
    residuals = rowwise.BlockJob(fitted.solution, rowwise.residuals, 1).of_rows(rows)[0][0]
    order = np.lexsort([x, setting.ravel()])
    columns = (setting.ravel(), x, sample.y[:, target], residuals[:, target])
    setting, x, y, residuals = (each[order] for each in columns)
    return Standards(names[0], settings, setting, x, y, residuals, rows)


def _column(nodes: dict[int, Node], inputs: Array) -> Array | None:
    """The column itself, from an input that is it or a transform of it."""
    for index, node in sorted(nodes.items(), key=lambda pair: pair[1].kind != "name"):
        if node.kind == "name":
            return inputs[:, index]
        with suppress(BasisfitError):
            return np.array(
                [float(f"{x:.{_KNOWN_DIGITS}g}") for x in undone(node, inputs[:, index])]
            )
    return None


def back_calculated(fitted: FittedModel, target: int, standards: Standards) -> Array:
    """The x of each standard's own reading. Refuses a curve that is not monotone over them."""
    found = np.empty(len(standards.x))
    for place, given in enumerate(standards.settings):
        members = standards.setting == place
        with np.errstate(all="ignore"):
            axis = axis_of(fitted.reader, fitted.summary.ranges(), given=given)
        monotone(fitted, target, axis, axis.span())
        found[members] = invert(fitted, standards.y[members], target=target, given=given)[0].x
    return found
