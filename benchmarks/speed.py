"""Run every workload, or those picked by name or by a word of their text: `speed.py S1 Huber`."""

import re
import sys
import warnings

import arrays
import choice
import effects
import files
import groups
import inference
import interfaces
import lasso
import losses
import noise
import quantile
import questions
import rolling
import small
import smooths
import surfaces
from harness import run

WORKLOADS = [
    *arrays.WORKLOADS,
    *small.WORKLOADS,
    *choice.WORKLOADS,
    *smooths.WORKLOADS,
    *noise.WORKLOADS,
    *losses.WORKLOADS,
    *quantile.WORKLOADS,
    *rolling.WORKLOADS,
    *lasso.WORKLOADS,
    *surfaces.WORKLOADS,
    *effects.WORKLOADS,
    *groups.WORKLOADS,
    *files.WORKLOADS,
    *inference.WORKLOADS,
    *questions.WORKLOADS,
    *interfaces.WORKLOADS,
]


def main(wanted: list[str]) -> int:
    warnings.simplefilter("ignore")
    pattern = re.compile("|".join(rf"{re.escape(name)}(?!\d)" for name in wanted))
    missed = [
        w.name for w in WORKLOADS if pattern.search(f"{w.name} {w.description}") and not run(w)
    ]
    print(f"\nMissed: {', '.join(missed)}" if missed else "\nEvery target was met.")
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
