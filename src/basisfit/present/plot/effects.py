"""Each term's effect: how the prediction moves with its inputs, the others being typical.

Terms on the same inputs share a panel, as x and x² must. An interaction's panel includes its main
effects, so that no panel depends on an origin or on how levels are coded. Other terms that were not
asked for are left out, even on the same input.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from basisfit.bases.base import Term
from basisfit.errors import BasisfitError
from basisfit.inference.fitted import position_of
from basisfit.numerics import Array
from basisfit.present.options import Key
from basisfit.present.plot.canvas import Canvas
from basisfit.present.plot.marks import draw_band, draw_mean, keep_in_sight, scatter
from basisfit.present.plot.scale import Scale
from basisfit.present.plot.scatters import draw_constant, draw_observed
from basisfit.present.plot.style import PALETTE, add_legend, legend_label, letter, plain, shortened
from basisfit.present.plot.view import View

MOST_PANELS = 12
_SURFACE_SIZE = 60
_MOST_OUTLINED = 300  # Beyond this many points, white outlines would hide the contours.


class Panel(NamedTuple):
    inputs: tuple[str, ...]
    terms: list[int]  # Positions in the model.
    named: bool  # The caller chose them.


def draw_terms(
    view: View,
    canvas: Canvas,
    *,
    level: float | None = 0.95,
    terms: Key | Sequence[Key] | None = None,
) -> None:
    """`terms` picks terms by name or position. Too many for the room give observed against fitted."""
    panels = _panels(view, terms)
    if not panels:
        draw_constant(view, canvas, level)
        return
    room = 1 if len(canvas.given) == 1 else MOST_PANELS
    if terms is None and len(panels) > room:
        if len(view.y):
            draw_observed(view, canvas)
            return
        panels = panels[:room]
    for ax, panel in zip(canvas.axes(len(panels)), panels, strict=True):
        _draw_panel(ax, view, panel, level)


def _panels(view: View, wanted: Key | Sequence[Key] | None) -> list[Panel]:
    names = [term.name for term in view.model.terms]
    given = range(len(names)) if wanted is None else wanted
    keys = given if isinstance(given, list | tuple | range) else [given]
    if names and not keys:
        raise BasisfitError("terms is empty. Name at least one term, or leave it out.")
    panels: dict[frozenset[str], Panel] = {}
    for position in dict.fromkeys(position_of("A term", key, names) for key in keys):
        term = view.model.terms[position]
        # More than two inputs cannot be drawn together, so each is varied in turn.
        groups = [term.inputs] if len(term.inputs) <= 2 else [(name,) for name in term.inputs]
        for inputs in groups:
            empty = Panel(inputs, [], named=wanted is not None)
            panels.setdefault(frozenset(inputs), empty).terms.append(position)
    return list(panels.values())


def _inseparable(terms: list[Term], named: list[int]) -> list[int]:
    """The named terms, and all that share a factor with them, such as x with x² or with x:z."""
    factors = [{factor for column in term.columns for factor in column} for term in terms]
    kept = set(named)
    while True:
        shared = set().union(*(factors[position] for position in kept))
        more = {position for position, own in enumerate(factors) if own & shared} - kept
        if not more:
            return sorted(kept)
        kept |= more


def _draw_panel(ax: Axes, view: View, panel: Panel, level: float | None) -> None:
    terms = view.model.terms
    inputs = set(panel.inputs)
    drawn = _inseparable(terms, panel.terms)
    hidden = [i for i in range(len(terms)) if i not in drawn] if panel.named else []
    view = view.without([view.model.term_columns[i] for i in hidden])
    scales = [view.scale(view.model.inputs.index(name)) for name in panel.inputs]
    scales.sort(key=lambda scale: (bool(scale.levels), -len(scale.levels)))
    rows = view.varied(scales, *(view.x[:, scale.index] for scale in scales))
    if len(rows):
        centre = view.centre(rows, view.weights)
    else:
        centre = view.centre(view.varied(scales, *map(np.ravel, _mesh(scales))), None)
    partial = view.mean(rows, centre) + view.residuals
    if len(scales) == 2 and not scales[1].levels:
        _draw_surface(ax, view, scales, centre, partial)
    else:
        _draw_curves(ax, view, scales, centre, partial, level)
        letter(ax, y=f"effect on {view.name}")
        keep_in_sight(ax, partial)
    scales[0].label(ax)
    shown = [term for i, term in enumerate(terms) if i not in hidden]
    entangled = any(inputs & set(t.inputs) and set(t.inputs) - inputs for t in shown)
    names = [terms[i].name for i in drawn if i in panel.terms or set(terms[i].inputs) == inputs]
    letter(ax, title=" + ".join(names) + (", others typical" if entangled else ""))


def _mesh(scales: list[Scale]) -> tuple[Array, ...]:
    return np.meshgrid(*(scale.grid(_SURFACE_SIZE) for scale in scales))


def _draw_curves(
    ax: Axes, view: View, scales: list[Scale], centre: Array, partial: Array, level: float | None
) -> None:
    """Along the first input; for each level of the second, if there is one."""
    along = scales[0]
    by = scales[1] if len(scales) == 2 else None
    names = by.levels[: len(PALETTE)] if by else ("",)
    grid = view.grid(along)
    for code, name in enumerate(names):
        own = view.x[:, by.index] == code if by else slice(None)
        tint: dict[str, Any] = {"color": PALETTE[code]} if by else {}
        # On an axis of levels, the groups stand side by side.
        shift = 0.7 * ((code + 0.5) / len(names) - 0.5) if along.levels else 0.0
        places = along.jittered(view.x[own, along.index] + shift, 0.4 / len(names))
        scatter(ax, places, partial[own], alpha=0.3, **tint)
        values = [grid, np.full(len(grid), code)] if by else [grid]
        x = view.varied(scales, *values)
        effect = view.mean(x, centre)
        draw_mean(ax, along, grid + shift, effect, label=legend_label(name), **tint)
        if level is not None:
            margin = view.estimate(x, level, centre).mean_margin
            draw_band(ax, along, grid + shift, effect, margin, **tint)
    if by:
        rest = f" ({len(names)} of {len(by.levels):,})" if len(names) < len(by.levels) else ""
        add_legend(ax, title=plain(by.name + rest))


def _draw_surface(ax: Axes, view: View, scales: list[Scale], centre: Array, partial: Array) -> None:
    """Partial residuals take the contours' colours, so a row that the fit misses stands out."""
    mesh = _mesh(scales)
    effect = view.mean(view.varied(scales, *map(np.ravel, mesh)), centre).reshape(mesh[0].shape)
    places = (scale.shown(values) for scale, values in zip(scales, mesh, strict=True))
    contours = ax.contourf(*places, effect, levels=12, cmap="viridis")
    across, up = (scale.shown(view.x[:, scale.index]) for scale in scales)
    shading = {"c": partial, "cmap": contours.cmap, "norm": contours.norm, "color": None}
    outline = 0.4 if len(partial) <= _MOST_OUTLINED else 0.1
    scatter(ax, across, up, alpha=1.0, edgecolors="white", linewidths=outline, **shading)
    ax.figure.colorbar(contours, ax=ax, label=shortened(f"effect on {view.name}", 40))
    scales[1].label(ax, "y")
