"""The factors whose levels each shift the mean: absorbed, or as random intercepts."""

from itertools import accumulate, pairwise
from typing import NamedTuple

# After its levels, each factor has a slot for those that the fit never saw, and one for no level.
SPARE_SLOTS = 2


class EffectTerms(NamedTuple):
    """The factor with the most levels is first. All their slots are numbered in one run."""

    names: tuple[str, ...]
    sizes: tuple[int, ...]  # In slots.
    random: bool

    @property
    def spans(self) -> list[slice]:
        return [slice(*ends) for ends in pairwise(accumulate(self.sizes, initial=0))]

    @property
    def title(self) -> str:
        return title_of(self.random)


def title_of(random: bool) -> str:
    return "random intercepts" if random else "fixed effects"
