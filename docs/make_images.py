"""Redraws the pictures in docs/images, by running the pages' own code.

Run it as `python docs/make_images.py`.
"""

import re
from io import BytesIO
from pathlib import Path

import matplotlib.pyplot as plt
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


def main() -> None:
    plt.switch_backend("agg")
    for page in ("tutorial.md", "noise.md", "sparse-models.md"):
        draw_page(DOCS / page)
    bf.lm("energy_kWh ~ s(temp_C) + site", DOCS.parent / "examples" / "energy.csv").plot()
    save_open_figure(DOCS / "images" / "energy.png")


if __name__ == "__main__":
    main()
