"""Inputs that a question may leave out, because their terms cancel from its answer."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

from basisfit.inference.fitted import FittedModel


def without_cancelled(
    fitted: FittedModel, absent: Collection[int], changing: Collection[int]
) -> FittedModel:
    """Absent inputs that share no term with a changing one are held at a value from the data."""
    model = fitted.model
    moved = {model.inputs[index] for index in changing}
    needed = moved.union(*(t.inputs for t in model.terms if not moved.isdisjoint(t.inputs)))
    least = fitted.summary.ranges()[0]
    values = {index: float(least[index]) for index in absent if model.inputs[index] not in needed}
    reader: Any = fitted.reader
    return replace(fitted, reader=reader.holding(values)) if values else fitted
