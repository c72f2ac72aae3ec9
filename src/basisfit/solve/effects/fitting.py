"""Fixed effects and random intercepts: the mean is fitted with the levels partialled out."""

from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from basisfit.errors import BasisfitError, no_usable_rows
from basisfit.io.rows import Block, Rows, spread_out
from basisfit.numerics import Array
from basisfit.solve.effects.found import Effects
from basisfit.solve.effects.incidence import Incidence
from basisfit.solve.effects.links import Link, links_of, singletons_of
from basisfit.solve.effects.partialling import LevelSums, PartialledData
from basisfit.solve.effects.system import FixedSystem, RandomSystem, too_little_noise
from basisfit.solve.effects.variances import VarianceLikelihood, first_point, ratios_at
from basisfit.solve.passes import NotConverged
from basisfit.solve.problem import Inner, Problem, Result
from basisfit.summary.summary import sample_size

_MOST_ROUNDS = 25
_SETTLED = 1e-6  # Of a variance's point.
_SETTLED_WITH_PENALTIES = 1e-4
_UNSETTLED = 1e-2  # A last move under this is a crawl where the likelihood is flat to rounding.
_GREATEST_SHARED_POINT = 14.0  # If two factors pass this, rounding swamps their determinant.
_FLAT = 1e-5  # Of the log likelihood, as a variance grows far.
_NEARLY_FLAT = 0.1
_UNCHECKED = "not checked beside {}"


def fit_with_effects(problem: Problem, inner: Inner) -> Result:
    terms = problem.spec.effects
    assert terms is not None
    if option := problem.spec.constraint(problem.scope):
        raise BasisfitError(
            f"{option}= cannot be combined with {terms.title}. Leave it out, or write the levels "
            "as a category, as in C(g)."
        )
    with ExitStack() as stack:
        incidence = Incidence(problem.source, terms, stack)
        if not incidence.counts.any():
            raise no_usable_rows()
        result = (_random if terms.random else _fixed)(problem, inner, incidence)
    if problem.spec.noise is None and problem.spec.chooses_curve(problem.scope):
        return result.with_reason(_UNCHECKED.format(terms.title))
    return result


def _fixed(problem: Problem, inner: Inner, incidence: Incidence) -> Result:
    links = links_of(incidence)
    absorbed = int(np.count_nonzero(incidence.counts)) - sum(link.number for link in links) - 1
    singletons = singletons_of(incidence)
    rows = int(incidence.counts[incidence.spans[0]].sum())
    if absorbed + 1 >= rows:
        raise BasisfitError(
            f"The fixed effects have as many levels as there are rows ({rows:,}), so they fit every "
            "row exactly. Leave out any factor that identifies the rows."
        )
    data = PartialledData(problem.data, FixedSystem(incidence, links), absorbed)
    result = inner(replace(problem, data=data))
    sums = data.sums_for(result.solution.summary)
    return _with_effects(
        problem,
        result,
        data,
        sums,
        loadings=_normalised(data.loadings(sums), incidence, links),
        absorbed=absorbed,
        partners=tuple(link.partner for link in links),
        sets=tuple(link.sets if link.number > 1 else None for link in links),
        singleton_slots=np.flatnonzero(singletons.slots),
        singletons=singletons.rows,
    )


def _normalised(loadings: Array, incidence: Incidence, links: list[Link]) -> Array:
    """In each connected set, a later factor's effects average 0 over the rows."""
    for span, (partner, count, sets) in zip(incidence.spans[:0:-1], links[::-1], strict=True):
        own = sets[span] + 1
        weights = incidence.weights[span]
        totals = [np.bincount(own, weights * column, count + 1) for column in loadings[span].T]
        means = np.array(totals, float).T
        means[1:] /= np.bincount(own, weights)[1:, None]
        loadings[span] -= means[own]
        loadings[incidence.spans[partner]] += means[sets[incidence.spans[partner]] + 1]
    return loadings


def _random(problem: Problem, inner: Inner, incidence: Incidence) -> Result:
    """The variances and the penalties of any smooths take turns to raise one restricted likelihood."""
    _check_estimable(problem, incidence)
    point = first_point(incidence)
    known: dict[Any, LevelSums] = {}
    ordering = None
    restarted = False
    move = np.inf
    for _ in range(_MOST_ROUNDS):
        system = RandomSystem(incidence, ratios_at(incidence, point), ordering)
        ordering = system.ordering
        data = PartialledData(problem.data, system, sums=known)
        result = inner(replace(problem, data=data))
        solution = result.solution
        sums = data.sums_for(solution.summary)
        ratios = np.where(point > 0, system.ratios, 0.0)
        likelihood = VarianceLikelihood(solution, system, sums.by_level, data.loadings(sums))
        flat = _FLAT if restarted else _NEARLY_FLAT
        if spanned := _spanned(likelihood, point, incidence, solution.rank, flat):
            if restarted:
                raise BasisfitError(
                    f"The other terms fit each level of (1 | {spanned}) already, so its variance "
                    "cannot be estimated. Leave it out, or those terms."
                )
            # A chosen curve may have taken what is the levels'. So let them start with it all.
            rss = max(solution.rss[0], sums.plain.rounding_squares()[0])
            point = first_point(incidence, max(sums.plain.total_squares()[0] / rss, 1.0))
            restarted = True
            continue
        best = likelihood.maximum(point)
        tolerance = _SETTLED_WITH_PENALTIES if solution.penalties else _SETTLED
        move = np.abs(best.point - point).max()
        if move < tolerance:
            break
        point = best.point
    if np.count_nonzero(point > _GREATEST_SHARED_POINT) > 1:
        raise too_little_noise()
    if move > _UNSETTLED:
        raise NotConverged(
            "The variances of the random intercepts and the curve did not settle together. Give "
            "the curve a fixed size, such as poly(x, 3) or spline(x, 8)."
        )
    dofs = np.maximum(best.dofs, 1.0)
    result = result._replace(noise=replace(result.noise, dof=float(dofs.min(initial=np.inf))))
    return _with_effects(
        problem,
        result,
        data,
        sums,
        loadings=data.loadings(sums),
        ratios=ratios,
        log_determinant=system.log_determinant,
        dofs=dofs,
    )


def _check_estimable(problem: Problem, incidence: Incidence) -> None:
    if len(problem.source.labels.targets) > 1:
        raise BasisfitError(
            "Each target's random intercepts vary in their own way. Fit one at a time."
        )
    for name, span in zip(incidence.terms.names, incidence.spans, strict=True):
        counts = incidence.counts[span]
        if np.count_nonzero(counts) < 2:
            raise BasisfitError(f"(1 | {name}) has one level, so it cannot vary. Leave it out.")
        if counts.max() == 1 and problem.known_variance is None:
            raise BasisfitError(
                f"(1 | {name}) has a level for every row, so it cannot be told from the noise. "
                "Leave it out, or state the noise with y_std=."
            )
    levels = [np.count_nonzero(incidence.counts[span]) for span in incidence.spans]
    names = incidence.terms.names
    for k, link in enumerate(links_of(incidence) if len(set(levels)) < len(levels) else (), 1):
        if link.number == levels[k] == levels[link.partner]:
            raise BasisfitError(
                f"(1 | {names[link.partner]}) and (1 | {names[k]}) group the rows alike, so their "
                "variances cannot be told apart. Leave one out."
            )


def _spanned(
    likelihood: VarianceLikelihood, point: Array, incidence: Incidence, rank: int, flat: float
) -> str | None:
    """A factor whose every level the columns fit, so that no error contrast shows its variance."""
    for name, span, step in zip(
        incidence.terms.names, incidence.spans, np.eye(len(point)), strict=True
    ):
        if np.count_nonzero(incidence.counts[span]) <= rank:
            gap = point.max() - point @ step  # A factor that varies far more could hide this one.
            losses = [likelihood.values(point + far * step)[0] for far in (0, gap + 1, gap + 3)]
            if np.ptp(losses) < flat:
                return name
    return None


def _with_effects(
    problem: Problem, result: Result, data: PartialledData, sums: LevelSums, **found: Any
) -> Result:
    """The summary counts every row again, and its sample has the effects taken from the targets."""
    incidence = data.system.incidence
    solution = result.solution
    plain = sums.plain
    effects = Effects(
        names=incidence.terms.names,
        sizes=incidence.terms.sizes,
        counts=incidence.counts,
        total_squares=plain.total_squares(),
        **data.system.covariance()._asdict(),
        **found,
    )
    share = sample_size(plain.design.model, len(plain.offset)) / (
        plain.tally.n + plain.tally.dropped
    )
    work = partial(_sampled, effects, solution.working, share)
    blocks: list[Block] = problem.source.fold(work, list.__add__)
    sample = Block.join(blocks)
    tally = solution.summary.tally._replace(n=plain.tally.n)
    summary = replace(
        solution.summary, tally=tally, sample=sample, head=None, extent=solution.summary.ranges()
    )
    return result._replace(solution=replace(solution, summary=summary, effects=effects))


def _sampled(effects: Effects, working: Array, share: float, rows: Rows) -> list[Block]:
    chosen = spread_out(rows.count, int(share * rows.count) + 1)
    return [effects.removed(rows, chosen, working)]
