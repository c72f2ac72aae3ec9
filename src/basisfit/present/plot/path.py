"""A lasso's coefficients as its penalty weakens."""

import numpy as np

from basisfit.errors import BasisfitError
from basisfit.numerics.threads import serial_blas
from basisfit.present.plot.canvas import Canvas
from basisfit.present.plot.style import GREY, INK, PALETTE, add_legend, legend_label, letter
from basisfit.present.plot.view import View
from basisfit.solve.penalised.elastic_net import coefficient_path

_NAMED = PALETTE[:-1]  # Black marks the fit.


def draw_path(view: View, canvas: Canvas) -> None:
    """Each is times its column's standard deviation, so that they can be compared."""
    sparsity = view.solution.sparsity
    if sparsity is None:
        raise BasisfitError('The "path" plot is of a lasso. Fit with penalty=bf.Lasso().')
    alpha = float(view.own(view.solution.penalty))
    if not alpha:
        raise BasisfitError(f"No column is correlated with {view.name}, so there is no path.")
    with serial_blas():
        alphas, effects = coefficient_path(view.summary, sparsity, view.target, alpha)
    names = view.model.names[view.model.intercept :]
    at_fit = np.abs(effects[np.abs(alphas - alpha).argmin()])
    order = np.lexsort([-np.abs(effects).max(axis=0), -at_fit])
    order = order[: np.count_nonzero(effects.any(axis=0))]
    ax = canvas.single()
    for column, colour in zip(order, _NAMED, strict=False):
        ax.plot(alphas, effects[:, column], color=colour, label=legend_label(names[column]))
    if len(others := order[len(_NAMED) :]):
        lines = ax.plot(alphas, effects[:, others], color=GREY, linewidth=0.7, zorder=1)
        lines[0].set_label(f"{len(others):,} more")
    ax.axvline(alpha, color=INK, linestyle=":", label="this fit")
    ax.set_xscale("log")
    ax.set_xlim(alphas[0], alphas[-1])
    letter(
        ax,
        x="alpha, on standardised columns" if sparsity.standardised else "alpha",
        y=f"{view.name} per standard deviation",
        title=f"alpha {alpha:.3g} keeps {np.count_nonzero(at_fit):,} of {len(names):,} columns",
    )
    add_legend(ax, loc="upper left", bbox_to_anchor=(1, 1))
