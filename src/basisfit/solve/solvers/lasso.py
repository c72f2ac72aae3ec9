"""The lasso and the elastic net: at a given alpha, or at the one that the criterion prefers.

The covariance is that of a fit to the kept columns. It says nothing of a coefficient, which was
chosen and shrunk. But the residuals hold the bias too, so on average over new rows it makes the
predictive variance rss * n / (n - edf)², which is their error (Bayati and Montanari, 2012).
"""

from functools import partial
from typing import NamedTuple, NoReturn

import numpy as np

from basisfit.checks import AUTO
from basisfit.model.choices import Lasso
from basisfit.model.conversion import from_entries, to_user
from basisfit.model.model import Model
from basisfit.numerics import Array
from basisfit.solve.choice.alphas import best_alphas
from basisfit.solve.covariance import CovarianceFactor
from basisfit.solve.penalised.elastic_net import ElasticNet, UnitColumns, net_of
from basisfit.solve.problem import Outcome, Problem, Solver
from basisfit.solve.solution import Penalty, Solution, Sparsity
from basisfit.solve.unpenalised.rank import independent_rows
from basisfit.summary.summary import Summary


class _OfTarget(NamedTuple):
    coef: Array
    working: Array
    covariance: CovarianceFactor
    rss: float
    edf: float
    ridge: float


def _summarise(problem: Problem, model: Model) -> Summary | None:
    """Where the folds are summarised anyway, they may spare a pass."""
    return problem.criterion.summary_from_folds(model) if _lasso(problem).alpha == AUTO else None


def _lasso(problem: Problem) -> Lasso:
    assert isinstance(problem.spec.penalty, Lasso)
    return problem.spec.penalty


def _run(summary: Summary, problem: Problem) -> Outcome:
    lasso = _lasso(problem)
    sparsity = Sparsity(lasso.l1_ratio, standardised=lasso.alpha == AUTO)
    columns = UnitColumns(summary)
    if sparsity.standardised:
        alphas, selection = best_alphas(columns, sparsity, problem.criterion)
    else:
        alphas = np.full(len(summary.offset), lasso.alpha)
        selection = None
    return Outcome(partial(_solve, columns, sparsity, alphas), _no_scores, selection)


def _no_scores() -> NoReturn:
    raise AssertionError("The specification refuses a lasso with an automatic size.")


def _solve(columns: UnitColumns, sparsity: Sparsity, alphas: Array) -> Solution:
    summary = columns.summary
    width = summary.design.model.width
    each = []
    for target, alpha in enumerate(alphas.tolist()):
        net = net_of(columns, sparsity, target)
        each.append(_of_target(net, target, alpha))
    coef, working, covariances, rss, edf, ridges = zip(*each, strict=True)
    dof = summary.tally.n - np.array(edf)
    penalised = np.arange(columns.free, width)
    scales = np.nan_to_num(net.sizes * columns.lengths, posinf=0.0)
    measure = from_entries(width, penalised, penalised, scales) @ to_user(summary.design)
    return Solution(
        summary=summary,
        working=np.column_stack(working),
        covariance=CovarianceFactor.of_targets(list(covariances)),
        coef=np.column_stack(coef),
        coef_covariance=CovarianceFactor(np.zeros((width, 1)), np.ones((1, len(alphas)))),
        rss=np.array(rss),
        rank=len(independent_rows(summary)[0].factor),
        dof=dof if len(alphas) > 1 else float(dof[0]),
        penalty=alphas if len(alphas) > 1 and sparsity.standardised else float(alphas[0]),
        penalties=(Penalty(measure[columns.free :], columns.free, np.array(ridges)),),
        sparsity=sparsity,
    )


def _of_target(net: ElasticNet, target: int, alpha: float) -> _OfTarget:
    net.descend_to(alpha)
    columns = net.columns
    summary = columns.summary
    factor, targets, _ = summary.reduced
    active = net.solver.active
    # The coefficients, a column for the intercept's error, and the root of the others' covariance.
    user = np.zeros((factor.shape[1], 2 + len(active)))
    kept = np.column_stack([net.solver.values, np.zeros(len(active)), net.solver.inverse_factor()])
    user[columns.free + active] = kept / columns.lengths[active, None]
    working = columns.to_working @ user
    coef = user[:, 0]
    if columns.free:
        top = -factor[0, 1:] @ working[1:]
        top[:2] += targets[0, target], 1.0
        working[0] = top / factor[0, 0]
        coef[0] = working[0, 0] + summary.offset[target] - (columns.to_working @ coef)[0]
    return _OfTarget(
        coef=coef,
        working=working[:, 0],
        covariance=CovarianceFactor(np.ascontiguousarray(working[:, 1:])),
        rss=net.squares_on(net.parts[0], net.solver.coef()[None])[0],
        edf=net.edf(),
        ridge=alpha * net.ridge,
    )


SOLVER = Solver(lambda spec, scope: isinstance(spec.penalty, Lasso), _run, _summarise)
