"""The table of the pictures that `Fit.plot` draws."""

from collections.abc import Callable
from inspect import signature
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from basisfit.checks import one_of
from basisfit.errors import BasisfitError, listing
from basisfit.inference.statistics import Statistics
from basisfit.present.plot.candidates import draw_selection
from basisfit.present.plot.canvas import Canvas
from basisfit.present.plot.cost import draw_cost
from basisfit.present.plot.curve import draw_fit
from basisfit.present.plot.diagnostics import DIAGNOSTIC_KINDS
from basisfit.present.plot.effects import draw_terms
from basisfit.present.plot.functions import draw_basis, draw_weighted
from basisfit.present.plot.noise import draw_noise, draw_residuals
from basisfit.present.plot.scatters import draw_observed
from basisfit.present.plot.view import View

# Each takes a View and a Canvas. Its other parameters are the options of its kind.
KINDS: dict[str, Callable[..., None]] = {
    "fit": draw_fit,
    "terms": draw_terms,
    "observed": draw_observed,
    "residuals": draw_residuals,
    "noise": draw_noise,
    "basis": draw_basis,
    "weighted": draw_weighted,
    "cost": draw_cost,
    "selection": draw_selection,
    **DIAGNOSTIC_KINDS,
}

_OF_CANVAS = ("ax", "fig")
_OF_VIEW = ("target", "x", "y", "data")
_UNUSED = {"selection": ("x", "y", "data")}


def draw(fit: Statistics, kind: str = "fit", **options: Any) -> Figure:
    """The same as `fit.plot(kind, **options)`."""
    one_of("kind", kind, list(KINDS))
    valid = [*list(signature(KINDS[kind]).parameters)[2:], *_OF_CANVAS, *_OF_VIEW]
    valid = [name for name in valid if name not in _UNUSED.get(kind, ())]
    if unknown := [name for name in options if name not in valid]:
        raise BasisfitError(
            f"The {kind!r} plot has no option {listing(unknown)}. Its options are {listing(valid, 20)}."
        )
    canvas = Canvas(*(options.pop(name, None) for name in _OF_CANVAS))
    view = View(fit, *(options.pop(name, None) for name in _OF_VIEW))
    with canvas, np.errstate(all="ignore"):
        KINDS[kind](view, canvas, **options)
    return canvas.figure
