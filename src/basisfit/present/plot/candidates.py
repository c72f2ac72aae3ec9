"""The candidates of an automatic choice, and how each fared."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from basisfit.errors import BasisfitError
from basisfit.inference.fitted import position_of
from basisfit.present.options import Key
from basisfit.present.plot.canvas import Canvas
from basisfit.present.plot.style import BLUE, GREEN, GREY, RED, add_legend, letter
from basisfit.present.plot.view import View
from basisfit.solve.choice.selection import Trials

_MOST_MARKERS = 25
_BELOW_LEGEND = 0.88  # The share of the height that the lines may use.


def draw_selection(view: View, canvas: Canvas, *, parameter: Key | None = None) -> None:
    """A panel for each parameter that was chosen, or for the one named."""
    selection = view.fit.selection
    if selection is None:
        raise BasisfitError(
            'This fit made no choice. Fit with an "auto" degree, count or penalty, '
            "or with a list of penalties."
        )
    shown = list(selection.trials)
    if parameter is not None:
        shown = [shown[position_of("parameter", parameter, [each.parameter for each in shown])]]
    for ax, trials in zip(canvas.axes(len(shown)), shown, strict=True):
        _draw_trials(ax, view, trials, selection.criterion)


def _draw_trials(ax: Axes, view: View, trials: Trials, criterion: str) -> None:
    is_count = trials.values.dtype.kind == "i"
    places = trials.values if is_count else np.log(trials.values)
    # Penalties of 0 and infinity have no place on a logarithmic axis.
    order = np.array([row for row in np.argsort(places) if np.isfinite(places[row])], int)
    x = places[order]
    training = view.own(trials.training_rms)[order]
    size = 4 if len(x) <= _MOST_MARKERS else 0
    ax.plot(x, training, "o-", color=BLUE, markersize=size, label="training")
    rival: dict[str, Any] = {"marker": "s", "markersize": size, "dashes": (4, 1.5)}
    top = ax
    if trials.held_out_rms is None:
        score = "log evidence" if criterion == "evidence" else criterion.upper()
        top = ax.twinx()
        top.plot(x, view.own(trials.scores)[order], color=GREEN, label=score, **rival)
        letter(top, y=score)
        top.spines["right"].set_visible(True)
    else:
        held_out = view.own(trials.held_out_rms)[order]
        ax.plot(x, held_out, color=RED, label="held out", **rival)
        # An overfitted candidate's error can dwarf all the others.
        ceiling = 2 * max(training.max(initial=0.0), np.fmin.reduce(held_out, initial=np.inf))
        if 0 < ceiling < ax.get_ylim()[1]:
            ax.set_ylim(top=ceiling)
    ax.set_ylim(bottom=0.0)
    # The best penalty may lie between those listed.
    chosen = trials.values[view.own(trials.chosen)][0]
    if trials.parameter == "penalty":
        chosen = view.own(view.fit.penalty)
    if np.isfinite(place := chosen if is_count else np.log(chosen)):
        ax.axvline(place, ymax=_BELOW_LEGEND, color=GREY, linestyle=":", label="chosen")
    if is_count:
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    letter(
        ax,
        x=trials.parameter if is_count else f"ln({trials.parameter})",
        y=f"RMS error of {view.name}",
        title=f"Chosen by {criterion}: {trials.parameter} {chosen:.3g}",
    )
    layers = list(dict.fromkeys([ax, top]))
    for layer in layers:
        low, high = layer.get_ylim()
        layer.set_ylim(low, low + (high - low) / _BELOW_LEGEND)
    lines = [line for layer in layers for line in layer.lines]
    add_legend(top, handles=lines, loc="upper center", ncols=3, columnspacing=0.8, handlelength=1.5)
