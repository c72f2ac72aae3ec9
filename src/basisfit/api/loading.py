"""`load`, for what `Fit.save` and `Accumulator.save` wrote."""

from typing import Any

import numpy as np

from basisfit.api.accumulator import Accumulator
from basisfit.api.fit import Fit
from basisfit.bases.registry import UndefinedBasis
from basisfit.storage import document, parts, solutions


def load(path: Any) -> Any:
    """The `Fit`, fits by group or `Accumulator` saved at `path`. Nothing in it is executed."""
    kind, content = document.read(path)
    try:
        with np.errstate(all="ignore"):
            return {"fit": _fit_from, "accumulator": Accumulator._from_json, "groups": _fits_from}[
                kind
            ](content)
    except UndefinedBasis:
        raise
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
    solution, selection = solutions.fit_from(content, reader.labels, reader.single_target)
    fit = Fit(solution, reader, selection)
    summary = solution.summary
    # Trying the model out finds what no check of shapes can.
    model = summary.design.model
    summary.design.columns(summary.ranges())
    if not set(model.inputs) <= set(getattr(reader, "scope", model.inputs)) or not str(fit):
        raise ValueError("its inputs disagree")
    return fit


def _fits_from(content: document.Json) -> Any:
    from basisfit.api.groups.solver import fits_from

    return fits_from(content)
