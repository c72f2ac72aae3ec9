"""Several fits side by side."""

from collections.abc import Iterable, Mapping
from typing import TypeVar, Unpack

from matplotlib.figure import Figure

from basisfit.errors import BasisfitError
from basisfit.inference.statistics import Statistics
from basisfit.present.options import PlotKind, PlotOptions
from basisfit.present.plot.canvas import Canvas
from basisfit.present.plot.kinds import draw
from basisfit.present.plot.style import letter

_Title = TypeVar("_Title")


def panels(
    fits: Iterable[Statistics] | Mapping[_Title, Statistics],
    kind: PlotKind = "fit",
    **options: Unpack[PlotOptions],
) -> Figure:
    """Draw several fits side by side, one panel for each.

    Panels that show the same quantity share their vertical limits, and a legend is drawn once.

    Parameters
    ----------
    fits : iterable or mapping of Fit
        What to draw. A mapping's keys are the titles.
    kind : str, default "fit"
        Any kind of `Fit.plot` that has one panel.
    **options
        Those of `Fit.plot`. `ax` holds one Axes for each fit.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> x = [1, 2, 3, 4, 5]
    >>> y = [1.1, 1.9, 3.2, 3.9, 4.8]
    >>> fits = {"line": bf.fit(x, y), "parabola": bf.fit(x, y, bf.Polynomial(2))}
    >>> [ax.get_title() for ax in bf.plot.panels(fits).axes]
    ['line', 'parabola']
    """
    listed = listed_fits(fits.values() if isinstance(fits, Mapping) else fits)
    canvas = Canvas(options.pop("ax", None), options.pop("fig", None))
    axes = canvas.axes(len(listed))
    with canvas:
        for fit, panel in zip(listed, axes, strict=True):
            options["ax"] = panel
            draw(fit, kind, **options)
    if isinstance(fits, Mapping):
        for title, panel in zip(fits, axes, strict=True):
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


def listed_fits(fits: Statistics | Iterable[Statistics]) -> list[Statistics]:
    listed = list(fits) if isinstance(fits, Iterable) else [fits]
    if not listed:
        raise BasisfitError("There are no fits to draw. Give at least one.")
    return listed
