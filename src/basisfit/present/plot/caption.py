"""What a picture calls its model."""

import numpy as np

from basisfit.present.plot.view import View
from basisfit.present.table import title_of

_MOST_COEFFICIENTS = 5
_VISIBLE = 0.002  # The share of a curve's height by which rounding may move it.
_SUPERSCRIPTS = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")


def model_name(view: View) -> str:
    return title_of(view.fit, view.fit.targets[view.target])


def caption(view: View) -> str:
    """A short polynomial's equation, if a few digits describe its curve; else the model's name."""
    if not view.is_curve or view.model.features or view.model.width > _MOST_COEFFICIENTS:
        return model_name(view)
    if view.solution.effects is not None:
        return model_name(view)
    scale = view.scale(0)
    x = scale.grid(20)[:, None]
    columns = view.raw_columns(x)
    mean = view.mean(x)
    tolerance = _VISIBLE * (np.ptp(mean) or abs(mean[0]))
    for digits in range(3, 7):
        rounded = [float(f"{value:.{digits}g}") for value in view.coef]
        if np.abs(columns @ rounded - mean).max() <= tolerance:
            units = f" (days since {scale.origin})" if scale.origin else ""
            return _equation(view, scale.name, rounded) + units
    return model_name(view)


def _equation(view: View, name: str, coef: list[float]) -> str:
    parts = []
    for value, power in zip(coef, map(len, view.model.monomials), strict=True):
        exponent = str(power).translate(_SUPERSCRIPTS) if power > 1 else ""
        factor = f" {name}{exponent}" if power else ""
        parts.append(f"{'−' if value < 0 else '+'} {abs(value):g}{factor}")
    first = parts[0].removeprefix("+ ").replace("− ", "−", 1)
    return " ".join([view.name, "=", first, *parts[1:]])
