"""Each term's effect: how the prediction moves with its inputs, the others being typical.

Terms on the same inputs share a panel, as x and x² must. An interaction's panel includes its main
effects, so that no panel depends on an origin or on how levels are coded. Other terms that were not
asked for are left out, even on the same input. A surface is drawn at the level of the prediction,
and a cyclic smooth over one period, apart from any trend.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from basisfit.bases.base import Term
from basisfit.errors import BasisfitError
from basisfit.inference.fitted import positions_of_term
from basisfit.numerics import Array
from basisfit.numerics.linalg import nonzero
from basisfit.present.options import Key
from basisfit.present.plot.canvas import Canvas
from basisfit.present.plot.marks import draw_band, draw_mean, keep_in_sight, scatter
from basisfit.present.plot.scale import Scale
from basisfit.present.plot.scatters import draw_constant, draw_observed
from basisfit.present.plot.smooths import Cycle, cycle_of, draw_coefficient, multiplier_of
from basisfit.present.plot.style import PALETTE, add_legend, legend_label, letter, plain, shortened
from basisfit.present.plot.view import View

MOST_PANELS = 12
_SURFACE_SIZE = 60
# Further from the rows than this share of the axes, and this many spacings, a surface is left blank.
_FAR_SHARE = 0.1
_FAR_SPACINGS = 2
_LEVEL = re.compile(r"(\):.+?)\[.*\]$")
_MOST_OUTLINED = 300  # Beyond this many points, white outlines would hide the contours.


class Panel(NamedTuple):
    inputs: tuple[str, ...]
    terms: list[int]  # Positions in the model.
    named: bool  # The caller chose them.
    level: tuple[int, int] | None = None  # For one of several surfaces: a category, and its code.
    cycle: Cycle | None = None


def draw_terms(
    view: View,
    canvas: Canvas,
    *,
    level: float | None = 0.95,
    terms: Key | Sequence[Key] | None = None,
) -> None:
    """`terms` picks terms by name or position. Too many for the room give observed against fitted."""
    panels = _panels(view, terms)
    if terms is None and view.solution.sparsity:  # Terms that a lasso left out would be flat.
        is_kept = [view.coef[columns].any() for columns in view.model.term_columns]
        panels = [each for each in panels if any(is_kept[at] for at in each.terms)] or panels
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
    panels: dict[object, Panel] = {}
    for position in dict.fromkeys(at for key in keys for at in positions_of_term(key, names)):
        term = view.model.terms[position]
        cycle = cycle_of(view, term)
        for inputs, level in _pictures(view, term):
            own = cycle if cycle and cycle.name in inputs else None
            empty = Panel(inputs, [], named=wanted is not None, level=level, cycle=own)
            panels.setdefault((frozenset(inputs), level, own), empty).terms.append(position)
    return [panel for panel in panels.values() if not _is_shown_by(view, panel, panels.values())]


def _is_shown_by(view: View, panel: Panel, panels: Iterable[Panel]) -> bool:
    """Surfaces by level show the one that they share, and the curves of s(x, by=g) show g."""
    model = view.model

    def is_smooth(each: Panel) -> bool:
        return any(model.is_smooth(model.terms[i]) for i in each.terms)

    if panel.level:
        return False
    inputs = set(panel.inputs)
    return any(
        (other.level and inputs in (set(other.inputs), {model.inputs[other.level[0]]}))
        or (inputs < set(other.inputs) and is_smooth(other) and not is_smooth(panel))
        for other in panels
    )


def _pictures(view: View, term: Term) -> list[tuple[tuple[str, ...], tuple[int, int] | None]]:
    """More than two inputs cannot be drawn together, so levels, pairs or single inputs take turns."""
    if len(term.inputs) <= 2:
        return [(term.inputs, None)]
    scales = [view.scale(view.model.inputs.index(name)) for name in term.inputs]
    numbers = tuple(
        name for name, scale in zip(term.inputs, scales, strict=True) if not scale.levels
    )
    if not view.model.is_smooth(term) or len(numbers) < 2:
        return [((name,), None) for name in term.inputs]
    if len(term.inputs) > 3 or len(numbers) == 3:
        return [(pair, None) for pair in combinations(numbers, 2)]
    (by,) = (scale for scale in scales if scale.levels)
    return [(numbers, (by.index, code)) for code in range(min(len(by.levels), MOST_PANELS - 1))]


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


def _hidden(view: View, panel: Panel, drawn: list[int]) -> list[int]:
    """Terms that were not asked for, and those on the same input with another cycle or none."""

    def is_apart(term: Term) -> bool:
        cycle = cycle_of(view, term)
        names = set(panel.inputs) & set(term.inputs)
        return cycle != panel.cycle and any(c and c.name in names for c in (cycle, panel.cycle))

    terms = enumerate(view.model.terms)
    return [i for i, term in terms if (panel.named and i not in drawn) or is_apart(term)]


def _draw_panel(ax: Axes, view: View, panel: Panel, level: float | None) -> None:
    model = view.model
    drawn = _inseparable(model.terms, panel.terms)
    hidden = _hidden(view, panel, drawn)
    whole = view = view.at_level(*panel.level) if panel.level else view
    view = view.without([model.term_columns[i] for i in hidden])
    scales = [view.scale(model.inputs.index(name)) for name in panel.inputs]
    if panel.cycle:
        place = panel.inputs.index(panel.cycle.name)
        view, scales[place] = panel.cycle.folded(view, scales[place])
    multipliers = {multiplier_of(view, model.terms[i]) for i in panel.terms}
    by = multipliers.pop() if len(multipliers) == 1 else None
    scales.sort(key=lambda scale: (scale.index == by, bool(scale.levels), -len(scale.levels)))
    is_surface = len(scales) == 2 and not scales[1].levels and by is None
    if by is None:
        _draw_effect(ax, view, scales, level, whole if is_surface else None)
    else:
        draw_coefficient(ax, view, scales[0], scales[1], level)
    scales[0].label(ax)
    shown = [i for i in range(len(model.terms)) if i not in hidden]
    named = [i for i in drawn if i not in hidden]
    given = {*panel.inputs, *([model.inputs[panel.level[0]]] if panel.level else [])}
    # The height of a surface depends on every other input.
    others = any(
        (inputs := set(model.terms[i].inputs)) - given and (is_surface or given & inputs)
        for i in shown
    )
    letter(ax, title=_title(view, panel, named) + (", others typical" if others else ""))


def _title(view: View, panel: Panel, drawn: list[int]) -> str:
    if panel.level:
        by = view.scale(panel.level[0])
        return f"{by.name} = {by.levels[panel.level[1]]}"
    terms = view.model.terms
    own = (i for i in drawn if i in panel.terms or set(terms[i].inputs) == set(panel.inputs))
    # The terms of a smooth's levels, s(x):g[a] and s(x):g[b], are named once.
    return " + ".join(dict.fromkeys(_LEVEL.sub(r"\1", terms[i].name) for i in own))


def _draw_effect(
    ax: Axes, view: View, scales: list[Scale], level: float | None, whole: View | None
) -> None:
    """Curves about 0; or a surface, about the mean prediction of the `whole` model."""
    rows = view.varied(scales, *(view.x[:, scale.index] for scale in scales))
    around = rows if len(rows) else view.varied(scales, *map(np.ravel, _mesh(scales)))
    weights = view.weights if len(rows) else None
    centre = view.centre(around, weights)
    partial = view.mean(rows, centre) + view.residuals
    if whole:
        height = float(np.average(whole.mean(around), weights=weights))
        _draw_surface(ax, view, scales, lambda x: view.mean(x, centre) + height, partial + height)
    else:
        _draw_curves(ax, view, scales, centre, partial, level)
        letter(ax, y=f"effect on {view.name}")
        keep_in_sight(ax, partial)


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
            limits = view.estimate(x, level, centre).of_mean
            draw_band(ax, along, grid + shift, limits, **tint)
    if by:
        rest = f" ({len(names)} of {len(by.levels):,})" if len(names) < len(by.levels) else ""
        add_legend(ax, title=plain(by.name + rest))


def _draw_surface(
    ax: Axes, view: View, scales: list[Scale], predict: Callable[[Array], Array], partial: Array
) -> None:
    """Rows take the contours' colours, at their partial residuals, so a poor fit stands out."""
    mesh = _mesh(scales)
    heights = predict(view.varied(scales, *map(np.ravel, mesh))).reshape(mesh[0].shape)
    places = (scale.shown(values) for scale, values in zip(scales, mesh, strict=True))
    heights = np.ma.masked_where(_far_from_rows(view, scales, mesh), heights)
    contours = ax.contourf(*places, heights, levels=12, cmap="viridis")
    across, up = (scale.shown(view.x[:, scale.index]) for scale in scales)
    shading = {"c": partial, "cmap": contours.cmap, "norm": contours.norm, "color": None}
    outline = 0.4 if len(partial) <= _MOST_OUTLINED else 0.1
    scatter(ax, across, up, alpha=1.0, edgecolors="white", linewidths=outline, **shading)
    ax.figure.colorbar(contours, ax=ax, label=shortened(view.name, 40))
    scales[1].label(ax, "y")


def _far_from_rows(view: View, scales: list[Scale], mesh: tuple[Array, ...]) -> Array:
    from scipy.spatial import KDTree

    if not len(view.x):
        return np.zeros(mesh[0].shape, bool)
    points = np.stack(mesh, axis=-1)
    spans = nonzero(np.ptp(points, axis=(0, 1)))
    rows = view.x[:, [scale.index for scale in scales]]
    distances = KDTree(rows / spans).query(points / spans)[0]
    return distances > max(_FAR_SHARE, _FAR_SPACINGS / np.sqrt(len(rows)))
