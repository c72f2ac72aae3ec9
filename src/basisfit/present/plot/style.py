"""Colours and lettering, applied to each Axes so that the user's settings stay as they are."""

from textwrap import wrap
from typing import Any

from matplotlib.axes import Axes

# Okabe and Ito's palette, which stays distinct under colour blindness.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
BLUE, RED, GREEN = PALETTE[:3]
INK = "#333333"
GREY = "#999999"


def colour(index: int) -> str:
    return PALETTE[index % len(PALETTE)]


def plain(text: str) -> str:
    """Matplotlib would read what lies between two dollar signs as mathematics."""
    return text.replace("$", r"\$") if text.count("$") > 1 else text


def shortened(text: str, most: int) -> str:
    return plain(text if len(text) <= most else f"{text[: most - 1]}…")


def letter(
    ax: Axes, *, x: str | None = None, y: str | None = None, title: str | None = None
) -> None:
    if x is not None:
        ax.set_xlabel(shortened(x, 48))
    if y is not None:
        room = max(int(ax.bbox.height / ax.figure.dpi * 13), 20)  # In characters.
        lines = wrap(y, room, max_lines=2, placeholder="…") if len(y) > room else [y]
        ax.set_ylabel("\n".join(map(plain, lines)))
    if title is not None:
        room = max(int(ax.bbox.width / ax.figure.dpi * 15), 20)  # In characters.
        lines = wrap(title, room, max_lines=3, placeholder=" …")
        ax.set_title("\n".join(map(plain, lines)), fontsize="medium")
    ax.spines[["top", "right"]].set_visible(False)


def add_legend(ax: Axes, **options: Any) -> None:
    if ax.get_legend_handles_labels()[0]:
        usual = {"fontsize": "small", "title_fontsize": "small", "edgecolor": "none"}
        ax.legend(**usual | options)


def legend_label(text: str) -> str:
    """Matplotlib would leave out a label that starts with an underscore."""
    label = shortened(text, 28)
    return f" {label}" if label.startswith("_") else label
