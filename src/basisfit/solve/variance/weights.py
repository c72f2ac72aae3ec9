"""The weight that a new row would have had, learned from those that the fit was given.

log(1 / weight) is an additive model in the inputs and the mean. Its terms are picked one at a time
by BIC, kept if they pass an F test, and fitted together by backfitting. Duan's smearing estimate
(1983, JASA 78, 605-610) then turns the mean logarithm into the mean variance.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from basisfit.io.rows import Block
from basisfit.model.model import Model
from basisfit.numerics import TINY, Array
from basisfit.solve.noise import OfOneVariable, VarianceFunction
from basisfit.solve.solution import Solution

SAMPLE_ROWS = 2000
_LEAST_ROWS = 3
_ROUNDING = 1e-6  # Of a log variance; weights may have been held in float32.
_MOST_FACTORS = 4
_MOST_INPUTS = 4  # Numeric ones that are tried at each step.
_KNOT_COUNTS = (2, 3, 5, 9, 17, 41, 101)
_FEW_KNOTS = 3  # Tried however few the rows.
_MOST_SWEEPS = 20
_SETTLED = 1e-3  # The share of the rss that a sweep must remove to be worth another.
_RIDGE = 1e-12
_SAME_VALUE = 1e-12  # Rounding parts the means of replicates by less than this share.


@dataclass(frozen=True)
class MeanVariance(VarianceFunction):
    """For weights that follow no input."""

    value: float

    def __call__(self, columns: Mapping[str, Array], mean: Array) -> Array:
        return np.full(len(mean), self.value)

    def for_new_rows(self, columns: Mapping[str, Array], mean: Array) -> float:
        return self.value

    def __str__(self) -> str:
        return "of one size"


@dataclass(frozen=True, eq=False)
class ExactPower(OfOneVariable, VarianceFunction):
    """A law that every weight obeyed, so it is trusted outside the data too."""

    power: float
    reference: float
    value: float  # At the reference.

    def __call__(self, columns: Mapping[str, Array], mean: Array) -> Array:
        return self.value * np.abs(self.values(columns, mean) / self.reference) ** self.power

    def __str__(self) -> str:
        return f"a function of {super().__str__()}"


@dataclass(frozen=True, eq=False)
class BrokenLine(OfOneVariable, VarianceFunction):
    """Its logarithm is straight between the knots, and level beyond them."""

    logarithmic: bool  # The knots are of log |x|.
    knots: Array
    logs: Array
    sign: int = 0  # That all the x had, if they had one.

    def __call__(self, columns: Mapping[str, Array], mean: Array) -> Array:
        axis = self.values(columns, mean)
        if self.logarithmic:
            axis = np.log(np.maximum(self.sign * axis, TINY) if self.sign else np.abs(axis))
        return np.exp(np.interp(axis, self.knots, self.logs))


@dataclass(frozen=True, eq=False)
class ProductOfFactors(VarianceFunction):
    """For weights that follow the inputs or the mean, but by no exact power."""

    scale: float
    factors: tuple[BrokenLine, ...]

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(name for factor in self.factors for name in factor.columns)

    def __call__(self, columns: Mapping[str, Array], mean: Array) -> Array:
        return self.scale * np.prod([factor(columns, mean) for factor in self.factors], axis=0)

    def __str__(self) -> str:
        return " times ".join(f"a function of {factor}" for factor in self.factors)


class _Term(NamedTuple):
    """`fit` takes the sample's log variances, and gives the factor and its logarithm at each row."""

    column: str | None
    size: int
    fit: Callable[[Array], tuple[BrokenLine, Array]]


def learn_weights(sample: Block, solution: Solution) -> VarianceFunction | None:
    """1 / weight as a function of the inputs or the mean; None where there were no weights."""
    if sample.weights is None or not len(sample.weights):
        return None
    variances = 1 / sample.weights
    logs = np.log(variances)
    constant = MeanVariance(float(variances.mean()))
    if len(logs) < _LEAST_ROWS or np.ptp(logs) < _ROUNDING:
        return constant
    model = solution.model
    levels = set(model.categories)
    if exact := _exact_power(model.inputs, sample.x, logs, levels):
        return exact
    mean = solution.mean_at(sample.x)
    # Weights such as 1 / y² stand for the same power of the mean.
    if exact := _exact_power((None, None), np.column_stack([sample.y[:, 0], mean]), logs, set()):
        return exact
    centred = logs - logs.mean()
    terms: list[_Term] = []
    factors: tuple[BrokenLine, ...] = ()
    residuals = centred
    # With one input the mean is a function of it, and would only split the same curve in two.
    while len(terms) < min(_MOST_FACTORS, len(model.inputs)) and residuals.std() > _ROUNDING:
        candidates = list(_candidates(model, sample.x, mean, levels, residuals))
        term = _next_term(candidates, terms, residuals, len(model.inputs))
        if term is None:
            break
        terms.append(term)
        factors, shares = _backfitted(terms, centred)
        # Each term was picked while what the later ones explain still blurred the choice.
        for place in range(len(terms) if len(terms) > 1 else 0):
            others = terms[:place] + terms[place + 1 :]
            own = centred - shares.sum(axis=0) + shares[place]
            better = _next_term([terms[place], *candidates], others, own, len(model.inputs))
            if better is not None and better is not terms[place]:
                terms[place] = better
                factors, shares = _backfitted(terms, centred)
        residuals = centred - shares.sum(axis=0)
    if not factors:
        return constant
    return ProductOfFactors(float(np.exp(logs.mean() + residuals).mean()), factors)


def _exact_power(
    names: tuple[str | None, ...], axes: Array, logs: Array, excluded: set[int]
) -> ExactPower | None:
    sizes = np.log(np.abs(axes))
    centres = sizes.mean(axis=0)
    sizes -= centres
    centred = logs - logs.mean()
    powers = centred @ sizes / np.square(sizes).sum(axis=0)
    errors = np.abs(sizes * powers - centred[:, None]).max(axis=0)
    for i in np.flatnonzero(errors < _ROUNDING * np.maximum(np.abs(powers), 1)).tolist():
        # Some power passes through any two points.
        if i not in excluded and len(np.unique(sizes[:, i])) >= _LEAST_ROWS:
            reference = float(np.exp(centres[i]))
            return ExactPower(names[i], float(powers[i]), reference, float(np.exp(logs.mean())))
    return None


def _candidates(
    model: Model, x: Array, mean: Array, levels: set[int], residuals: Array
) -> Iterator[_Term]:
    for i in sorted(levels):
        codes, places = np.unique(x[:, i].astype(np.intp), return_inverse=True)
        name = model.inputs[i]
        yield _Term(name, len(codes), partial(_by_level, name, codes, places))
    numeric = [i for i in range(x.shape[1]) if i not in levels]
    if len(numeric) > _MOST_INPUTS:
        promise = _promise(x[:, numeric], residuals)
        numeric = [numeric[i] for i in np.argsort(-promise)[:_MOST_INPUTS]]
    for i in numeric:
        yield from _curves(model.inputs[i], x[:, i])
    yield from _curves(None, mean)


def _promise(x: Array, residuals: Array) -> Array:
    """Each input's squared correlation with the residuals, plus that of its square, up to a factor."""
    promise = np.zeros(x.shape[1])
    for powers in (x, np.square(x - x.mean(axis=0))):
        centred = powers - powers.mean(axis=0)
        promise += np.square(residuals @ centred) / np.square(centred).sum(axis=0)
    return promise


def _curves(name: str | None, values: Array) -> Iterator[_Term]:
    """Broken lines with knots at quantiles. Against log |x|, that of two knots is a power."""
    sign = int(values.min() > 0) - int(values.max() < 0)
    for logarithmic in (True, False):  # The first wins a tie, and noise is more often near a power.
        axis = np.log(np.abs(values)) if logarithmic else values
        if not np.isfinite(axis).all():
            continue
        distinct = np.unique(axis)
        apart = np.diff(distinct, prepend=-np.inf) > _SAME_VALUE * np.abs(distinct)
        distinct = distinct[apart]
        most = min(len(distinct), max(len(axis) // 2, _FEW_KNOTS))
        for count in sorted({min(count, most) for count in _KNOT_COUNTS} - {1}):
            knots = distinct[np.arange(count) * (len(distinct) - 1) // (count - 1)]
            places = np.interp(axis, knots, np.arange(count))
            level = BrokenLine(name, logarithmic, knots, np.zeros(count), sign)
            yield _Term(name, count, partial(_broken_line, level, places))


def _broken_line(level: BrokenLine, places: Array, logs: Array) -> tuple[BrokenLine, Array]:
    """`places` counts the knots up to each row, with a fraction for the way to the next."""
    from scipy.linalg.lapack import dptsv

    size = len(level.knots)
    first = np.minimum(places.astype(np.intp), size - 2)
    second = first + 1
    right = places - first
    left = 1 - right
    diagonal = np.bincount(first, left * left, size) + np.bincount(second, right * right, size)
    beside = np.bincount(first, left * right, size - 1)
    sums = np.bincount(first, left * logs, size) + np.bincount(second, right * logs, size)
    values = dptsv(diagonal + _RIDGE, beside, sums)[2]
    fitted = left * values[first] + right * values[second]
    return replace(level, logs=values), fitted


def _by_level(name: str, codes: Array, places: Array, logs: Array) -> tuple[BrokenLine, Array]:
    """Levels that the sample lacks take the mean variance."""
    means = np.bincount(places, logs) / np.bincount(places)
    knots = np.union1d(codes, [codes - 1, codes + 1])
    values = np.full(len(knots), np.log(np.exp(means[places]).mean()))
    values[np.searchsorted(knots, codes)] = means
    return BrokenLine(name, False, knots.astype(float), values), means[places]


def _next_term(
    candidates: list[_Term], chosen: list[_Term], residuals: Array, inputs: int
) -> _Term | None:
    from scipy.special import fdtrc

    n = len(residuals)
    spare = n - sum(term.size - 1 for term in chosen)
    taken = {term.column for term in chosen}
    usable = [term for term in candidates if term.column not in taken and 1 < term.size < spare]
    if not usable:
        return None
    sizes = np.array([term.size for term in usable])
    rss = np.array([np.square(residuals - term.fit(residuals)[1]).sum() for term in usable])
    variances = np.maximum(rss / (spare - sizes), _ROUNDING**2)
    of_mean = np.array([term.column is None for term in usable])  # It loses a tie with an input.
    best = int(np.argmin(n * np.log(variances) + (sizes + of_mean) * np.log(n)))
    added = sizes[best] - 1
    f = (residuals @ residuals - rss[best]) / added / variances[best]
    # A few standards can give only weak evidence, and many rows can be asked for strong evidence.
    false_alarm = 1 / (n * n * max(inputs, 1))
    return usable[best] if fdtrc(added, spare - sizes[best], f) < false_alarm else None


def _backfitted(terms: list[_Term], logs: Array) -> tuple[tuple[BrokenLine, ...], Array]:
    """The factors, and each one's share of the log variances."""
    shares = np.zeros((len(terms), len(logs)))
    residuals = logs
    for _ in range(_MOST_SWEEPS):
        before = residuals @ residuals
        factors = []
        for term, share in zip(terms, shares, strict=True):
            partial_residuals = residuals + share
            factor, share[:] = term.fit(partial_residuals)
            residuals = partial_residuals - share
            factors.append(factor)
        if residuals @ residuals > (1 - _SETTLED) * before:
            break
    return tuple(factors), shares
