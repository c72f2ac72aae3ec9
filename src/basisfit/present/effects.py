"""What was done with a fit's effects, in words."""

import numpy as np

from basisfit.errors import counted
from basisfit.inference.fitted import FittedModel
from basisfit.solve.effects.found import Effects


def effect_facts(fitted: FittedModel, target: int) -> list[str]:
    effects = fitted.solution.effects
    if effects is None:
        return []
    sizes = [counted(count, "level") for count in effects.levels()]
    if effects.ratios is not None:
        deviations = np.sqrt(effects.ratios * fitted.noise_variance[0])
        lines = [
            f"Random intercepts of {name}: {size}, with standard deviation {std:.4g} by REML"
            + " (they differ no more than the noise explains)" * (not std)
            for name, size, std in zip(effects.names, sizes, deviations, strict=True)
        ]
        return [
            *lines,
            "Tests have Satterthwaite's degrees of freedom; R-squared counts the levels",
        ]
    factors = ", ".join(f"{name} ({size})" for name, size in zip(effects.names, sizes, strict=True))
    total = fitted.summary.total_squares()[target]
    lines = [f"Fixed effects: {factors}, on {effects.absorbed + 1:,} degrees of freedom"]
    if total > fitted.summary.rounding_squares()[target] and fitted.model.terms:
        lines.append(f"R-squared within the levels {1 - fitted.solution.rss[target] / total:.4f}")
    lines += _links(effects)
    if effects.singletons:
        lines.append(
            f"{counted(effects.singletons, 'singleton')}: a row alone in its level is fitted "
            "exactly, and counts towards no error"
        )
    return lines


def _links(effects: Effects) -> list[str]:
    lines = []
    later = zip(
        effects.names[1:], effects.levels()[1:], effects.partners, effects.sets, strict=True
    )
    for name, levels, partner, sets in later:
        count = 1 if sets is None else int(sets.max()) + 1
        other = effects.names[partner]
        if count == levels > 1:
            lines.append(f"{other} is nested in {name}, whose own effects add nothing and are 0")
        elif count > 1:
            lines.append(
                f"{other} and {name} form {count:,} sets that no row connects: effects compare "
                "only within a set"
            )
    return lines
