"""Redraws the pictures in docs/images, by running the pages' own code.

Run it as `python docs/make_images.py`.
"""

import re
from io import BytesIO
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from PIL import Image

import basisfit as bf

DOCS = Path(__file__).parent
BLOCK_OR_IMAGE = re.compile(r"^```python\n(.*?)^```|^!\[[^\]]*\]\(([^)]*)\)", re.M | re.S)


def save_open_figure(path: Path) -> None:
    """With a palette, which makes the file a third of the size."""
    (number,) = plt.get_fignums()
    drawn = BytesIO()
    plt.figure(number).savefig(drawn, dpi=100, bbox_inches="tight")
    plt.close(number)
    image = Image.open(drawn).convert("RGB")
    image.quantize(256, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE).save(
        path, optimize=True
    )


def draw_page(page: Path) -> None:
    namespace: dict[str, object] = {}
    for code, image in BLOCK_OR_IMAGE.findall(page.read_text("utf-8")):
        if image:
            save_open_figure(DOCS / image)
        else:
            exec(code, namespace)


def draw_headline() -> None:
    def truth(day: np.ndarray) -> np.ndarray:
        return 20 + day / 120 + 1.2 * np.sin(day / 55)

    data = DOCS.parent / "examples" / "drift.csv"
    _, axes = plt.subplots(1, 2, figsize=(9.6, 3.1), sharey=True, layout="constrained")
    titles = {"constant": "A smooth that assumes plain noise", None: "basisfit's default"}
    for ax, (noise, title) in zip(axes, titles.items(), strict=True):
        bf.lm("offset_mV ~ s(day)", data, noise=noise).plot(ax=ax, truth=truth)
        ax.set_title(title)
    axes[0].get_legend().remove()
    axes[1].set_ylabel("")
    save_open_figure(DOCS / "images" / "drift.png")


def main() -> None:
    plt.switch_backend("agg")
    for page in ("tutorial.md", "noise.md", "sparse-models.md"):
        draw_page(DOCS / page)
    draw_headline()


if __name__ == "__main__":
    main()
