"""The ways to fit that read the rows again. Those that apply are nested, the first outermost."""

from basisfit.solve.methods import effects, errors_in_x, known_covariance, varying
from basisfit.solve.methods.ar1 import method as ar1
from basisfit.solve.methods.m_estimate import method as m_estimate
from basisfit.solve.methods.quantile import method as quantile
from basisfit.solve.problem import Method

METHODS: tuple[Method, ...] = (
    quantile.METHOD,
    m_estimate.METHOD,
    errors_in_x.METHOD,
    varying.METHOD,
    ar1.METHOD,
    known_covariance.METHOD,
    effects.METHOD,
)
