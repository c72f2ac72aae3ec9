"""The ways from a summary to a solution. The first that applies to a specification is used."""

from basisfit.solve.solvers import bayes, lasso, ordinary, ridge, smooths

SOLVERS = (lasso.SOLVER, smooths.SOLVER, bayes.SOLVER, ridge.SOLVER, ordinary.SOLVER)
