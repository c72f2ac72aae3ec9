"""The ways to fit that read the rows again. Those that apply are nested, the first outermost."""

from basisfit.solve.methods import varying
from basisfit.solve.methods.ar1 import method as ar1
from basisfit.solve.methods.m_estimate import method as m_estimate
from basisfit.solve.problem import Method

METHODS: tuple[Method, ...] = (m_estimate.METHOD, varying.METHOD, ar1.METHOD)
