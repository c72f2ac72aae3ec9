"""The ways to fit that read the rows again. Those that apply are nested, the first outermost.

Each is a module with a function `run`, and is loaded only when a fit or a saved model needs it.
"""

from collections.abc import Callable
from importlib import import_module
from typing import NamedTuple

from basisfit.model.noise import Quantile
from basisfit.solve.problem import Inner, Problem, Result


class Method(NamedTuple):
    """`run` gets the fit that it builds on: that of the next method to apply, or else least squares."""

    module: str
    option: str  # That asks for it.
    applies: Callable[[Problem], bool]
    takes_several_targets: bool = False

    def load(self) -> Callable[[Problem, Inner], Result]:
        return import_module(f"{__name__}.{self.module}").run


METHODS = (
    Method("quantile.method", "loss", lambda problem: isinstance(problem.spec.loss, Quantile)),
    Method("m_estimate.method", "loss", lambda problem: problem.spec.loss in ("huber", "mm")),
    Method("errors_in_x", "x_std", lambda problem: problem.has_x_std),
    Method("varying", "noise", lambda problem: problem.noise.varying is not None),
    Method("ar1.method", "noise", lambda problem: problem.noise.ar1 is not None),
    Method("known_covariance", "y_cov", lambda problem: problem.y_cov is not None),
    Method(
        "effects",
        "effects",
        lambda problem: problem.spec.effects is not None,
        takes_several_targets=True,
    ),
)
