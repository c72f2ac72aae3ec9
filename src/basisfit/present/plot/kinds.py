"""The table of the pictures that `Fit.plot` draws."""

from collections.abc import Callable
from inspect import signature
from typing import Unpack

import numpy as np
from matplotlib.figure import Figure

from basisfit.checks import one_of
from basisfit.errors import BasisfitError, listing
from basisfit.inference.statistics import Statistics
from basisfit.present.options import PlotKind, PlotOptions
from basisfit.present.plot.candidates import draw_selection
from basisfit.present.plot.canvas import Canvas
from basisfit.present.plot.cost import draw_cost
from basisfit.present.plot.curve import draw_fit
from basisfit.present.plot.diagnostics import DIAGNOSTIC_KINDS
from basisfit.present.plot.functions import draw_basis, draw_weighted
from basisfit.present.plot.noise import draw_noise, draw_residuals
from basisfit.present.plot.path import draw_path
from basisfit.present.plot.scatters import draw_observed
from basisfit.present.plot.terms import draw_terms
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
    "path": draw_path,
    **DIAGNOSTIC_KINDS,
}

_SHARED = ("ax", "fig", "target", "x", "y", "data")
_UNUSED = dict.fromkeys(("selection", "path"), ("x", "y", "data"))
_WITH_EFFECTS = ("fit", "terms", "observed", "residuals", "selection")


def draw(fit: Statistics, kind: PlotKind = "fit", **options: Unpack[PlotOptions]) -> Figure:
    """Draw a fit: the same as `fit.plot(kind, **options)`.

    Parameters
    ----------
    fit : Fit
        What to draw.
    kind : str, default "fit"
        Which picture. `help(bf.plot)` lists them.
    **options
        Those of the kind, which `help(bf.plot)` lists too.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> fit = bf.fit([1, 2, 3, 4, 5], [1.1, 1.9, 3.2, 3.9, 4.8])
    >>> bf.plot.draw(fit, "residuals").savefig("residuals.png")
    """
    one_of("kind", kind, list(KINDS))
    if kind not in _WITH_EFFECTS and isinstance(fit, Statistics):
        fit.internals.refuse_effects(f"The {kind!r} plot", f"one of {listing(_WITH_EFFECTS)}")
    _view, _canvas, *own = signature(KINDS[kind]).parameters
    valid = [name for name in [*own, *_SHARED] if name not in _UNUSED.get(kind, ())]
    if unknown := [name for name in options if name not in valid]:
        raise BasisfitError(
            f"The {kind!r} plot has no option {listing(unknown)}. Its options are {listing(valid, 20)}."
        )
    canvas = Canvas(options.pop("ax", None), options.pop("fig", None))
    rows = options.pop("x", None), options.pop("y", None), options.pop("data", None)
    view = View(fit, options.pop("target", None), *rows)
    with canvas, np.errstate(all="ignore"):
        KINDS[kind](view, canvas, **options)
    return canvas.figure
