"""Generalised least squares under AR(1) noise: find rho, then fit the mean to whitened rows."""

from contextlib import suppress
from dataclasses import dataclass, replace

from basisfit.errors import BasisfitError, listing
from basisfit.io.rows import SERIES, TIME
from basisfit.model.model import Model
from basisfit.solve.methods.ar1 import gate
from basisfit.solve.methods.ar1.likelihood import RhoLikelihood
from basisfit.solve.methods.ar1.rich_mean import has_noise, rich_fit
from basisfit.solve.methods.ar1.series import Order, RepeatedTimes, Series, series_of
from basisfit.solve.methods.ar1.whitening import LaggedProducts, WhitenedData
from basisfit.solve.noise import Correlation
from basisfit.solve.problem import Inner, Problem, Result

_DAYS = {"year": 365.25, "month": 30.4375, "week": 7, "day": 1, "hour": 1 / 24, "minute": 1 / 1440}
_CALENDAR_SLACK = 0.02


@dataclass(frozen=True)
class Autoregression(Correlation):
    """Rows of one series that are d steps apart have the correlation rho^d."""

    rho: float = 0.0
    step: float = 1.0  # In the time's units; days, for dates.
    step_text: str = "row"
    parameters: int = 1
    time: str | None = None  # With `by`, the `Order` of its rows.
    by: tuple[str, ...] = ()

    def __str__(self) -> str:
        rho = f"{self.rho:.{self._digits()}g}"
        return f"serially correlated: AR(1) with rho = {rho} per {self.step_text}"

    def _digits(self) -> int:
        return next((digits for digits in range(3, 16) if abs(round(self.rho, digits - 1)) < 1), 16)


def run(problem: Problem, inner: Inner) -> Result:
    if isinstance(held := problem.correlation, Autoregression):
        order = Order(held.time, held.by)
        return _whitened(
            problem, inner, series_of(problem.source, order), order, held.rho, None, {}
        )
    if problem.noise.on_evidence:
        return _on_evidence(problem, inner)
    if problem.criterion.holds_out:
        raise BasisfitError(
            f"The criterion {problem.spec.criterion_name!r} holds rows out, but under AR(1) noise "
            'their neighbours give them away. Use "evidence", "gcv", "aic" or "bic".'
        )
    assert problem.noise.ar1 is not None
    order = _order_asked(problem)
    chooses = problem.spec.chooses_curve(problem.scope)
    rho = problem.noise.ar1.rho
    if rho is not None:
        series = series_of(problem.source, order)
        if rho < 0 and not series.clock.is_even:
            raise BasisfitError(
                f"rho is {rho}, but a negative correlation needs evenly spaced times. "
                "Give a rho of 0 or more, or leave it out."
            )
        return _whitened(problem, inner, series, order, float(rho), None, {})
    known = {}
    estimate = None
    if chooses:
        classical = inner(problem).solution
        series = series_of(problem.source, order)
        found = rich_fit(problem, classical, series)
        estimate = found.estimate if found else None
    else:
        model = problem.data.model(problem.spec.basis)
        (summary,) = problem.data.summaries([model])
        series = series_of(problem.source, order)
        products = known[model] = LaggedProducts(series, summary)
        if has_noise(products):
            estimate = RhoLikelihood(products, problem.known_variance, rich=False).maximum()
    if estimate is None:
        result = inner(problem)
        part = Autoregression(0.0, series.clock.step, _step_text(problem, order, series), 0, *order)
        result = result._replace(noise=replace(result.noise, correlation=part))
        return result.with_reason("the residuals are too few or too small to show a correlation")
    return _whitened(problem, inner, series, order, estimate.rho, estimate.dof, known)


def _order_asked(problem: Problem) -> Order:
    assert problem.noise.ar1 is not None
    by = () if problem.noise.ar1.by is None else (SERIES,)
    if problem.noise.ar1.time is not None:
        return Order(TIME, by)
    dates = [problem.source.labels.inputs[date] for date in problem.dates]
    if len(dates) > 1:
        raise BasisfitError(
            f"The model has several dates: {listing(dates)}. Name the one that orders the noise, "
            "as in bf.AR1(time=...)."
        )
    return Order(next(iter(dates), None), by)


def _on_evidence(problem: Problem, inner: Inner) -> Result:
    classical = inner(problem)
    if problem.criterion.holds_out or not gate.is_suspect(problem, classical.solution):
        return classical
    for order in gate.orders(problem, classical.solution):
        with suppress(RepeatedTimes):
            series = series_of(problem.source, order)
            found = rich_fit(problem, classical.solution, series)
            if found is None or not gate.is_clear(problem, found):
                break
            # The plainest mean may have left some of the curve to the noise, so a richer one is next.
            for each in filter(None, (found, found.richer)):
                rho, deviance, dof = each.estimate
                result = _whitened(problem, inner, series, order, rho, dof, {})
                objection = gate.objection(problem, each, classical.solution, result.solution)
                if not objection:
                    reason = f"serial correlation raises the log likelihood by {-deviance / 2:,.1f}"
                    return result.with_reason(reason)
            return classical.with_reason(f"neighbours' residuals are alike, but {objection}")
    return classical


def _whitened(
    problem: Problem,
    inner: Inner,
    series: Series,
    order: Order,
    rho: float,
    dof: float | None,
    known: dict[Model, LaggedProducts],
) -> Result:
    """`dof` is None for a rho that was given."""
    result = inner(replace(problem, data=WhitenedData(problem.data, series, rho, known)))
    step_text = _step_text(problem, order, series)
    part = Autoregression(rho, series.clock.step, step_text, int(dof is not None), *order)
    return result._replace(noise=replace(result.noise, correlation=part, dof=dof))


def _step_text(problem: Problem, order: Order, series: Series) -> str:
    step = series.clock.step
    if order.time is None:
        text = "row" if step == 1 else f"{step:.4g} rows"
    elif order.time == TIME and not problem.time_is_date:
        text = f"step of {step:.4g} in time"
    else:
        text = _duration_text(step)
    if not series.clock.is_even:
        text += ", the median gap"
    if order.by:
        text += ", within each series" if order.by == (SERIES,) else f", within each {order.by[0]}"
    return text


def _duration_text(days: float) -> str:
    for unit, length in _DAYS.items():
        count = round(days / length)
        if count and abs(days / length - count) < _CALENDAR_SLACK * (1 + (unit == "month")):
            return unit if count == 1 else f"{count} {unit}s"
    return f"{days:.4g} days" if days >= 1 else f"{days * 86_400:.4g} seconds"
