"""Several fits side by side."""

from collections.abc import Iterable, Mapping
from typing import Any

from matplotlib.figure import Figure

from basisfit.errors import BasisfitError
from basisfit.inference.statistics import Statistics
from basisfit.present.plot.canvas import Canvas
from basisfit.present.plot.kinds import draw
from basisfit.present.plot.style import letter


def panels(
    fits: "Iterable[Statistics] | Mapping[Any, Statistics]",
    kind: str = "fit",
    *,
    ax: Any = None,
    fig: Any = None,
    **options: Any,
) -> Figure:
    """One panel for each fit, drawn by `fit.plot(kind, **options)`. A mapping's keys are titles.

    Panels that show the same quantity share their vertical limits, and a legend is drawn once.
    """
    listed = listed_fits(fits.values() if isinstance(fits, Mapping) else fits)
    canvas = Canvas(ax, fig)
    axes = canvas.axes(len(listed))
    with canvas:
        for fit, panel in zip(listed, axes, strict=True):
            draw(fit, kind, ax=panel, **options)
    for title, panel in zip(fits if isinstance(fits, Mapping) else (), axes, strict=False):
        letter(panel, title=str(title))
    if len({panel.get_ylabel() for panel in axes}) == 1:
        lows, highs = zip(*(panel.get_ylim() for panel in axes), strict=True)
        for panel in axes:
            panel.set_ylim(min(lows), max(highs))
    explained: set[str] = set()
    for legend in filter(None, (panel.get_legend() for panel in axes)):
        entries = {text.get_text() for text in legend.get_texts()}
        if entries <= explained:
            legend.remove()
        explained |= entries
    return canvas.figure


def listed_fits(fits: Any) -> list[Statistics]:
    listed = list(fits) if isinstance(fits, Iterable) else [fits]
    if not listed:
        raise BasisfitError("There are no fits to draw. Give at least one.")
    return listed
