"""How nearly a calibration gives its own standards back."""

from matplotlib.axes import Axes
from matplotlib.ticker import FormatStrFormatter

from basisfit.numerics import Array
from basisfit.present.plot.marks import scatter
from basisfit.present.plot.style import BLUE, letter

_WIDE = 20  # Standards that span this ratio get a logarithmic axis.


def draw_recovery(ax: Axes, name: str, x: Array, recovery: Array) -> None:
    """Blanks, which have no recovery, are left out."""
    recovery = recovery[x != 0]
    x = x[x != 0]
    ax.axhline(100, color=BLUE, linewidth=1.2)
    scatter(ax, x, recovery)
    if 0 < _WIDE * x.min() <= x.max():
        ax.set_xscale("log")
        ax.xaxis.set_major_formatter(FormatStrFormatter("%g"))
    letter(ax, x=name, y="recovery, %")
