"""`load`, for what `Fit.save` and `Accumulator.save` wrote."""

from typing import Any

import numpy as np

from basisfit.api.accumulator import Accumulator
from basisfit.api.grouped import fits_from
from basisfit.result.fit import Fit
from basisfit.storage import document, parts, solutions


def load(path: Any) -> Any:
    """The `Fit`, fits by group or `Accumulator` saved at `path`. Nothing in it is executed."""
    kind, content = document.read(path)
    try:
        with np.errstate(all="ignore"):
            return {"fit": _fit_from, "accumulator": Accumulator._from_json, "groups": fits_from}[
                kind
            ](content)
    except (
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        ArithmeticError,
        RecursionError,
    ) as error:
        raise document.damaged(
            path, f"its content does not follow the format ({str(error)[:200]})"
        ) from None


def _fit_from(content: document.Json) -> Fit:
    reader = parts.reader_from(content["reader"])
    summary = parts.summary_from(
        content["summary"], parts.model_from(content["model"]), reader.labels
    )
    selection = solutions.selection_from(
        content["selection"], len(summary.offset), reader.single_target
    )
    fit = Fit(solutions.solution_from(content["solution"], summary), reader, selection)
    # Trying the model out finds what no check of shapes can.
    model = summary.design.model
    summary.design.columns(summary.ranges())
    if not set(model.inputs) <= set(getattr(reader, "scope", model.inputs)) or not str(fit):
        raise ValueError("its inputs disagree")
    return fit
