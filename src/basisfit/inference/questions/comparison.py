"""Several fits to the same rows, side by side."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from basisfit.errors import BasisfitError, listing
from basisfit.inference.anova import f_p_value
from basisfit.inference.fitted import FittedModel
from basisfit.inference.statistics import Statistics
from basisfit.numerics import Array
from basisfit.numerics.linalg import nonzero, norms
from basisfit.tabulate import Parts, Tabular

_SAME = 1e-9
_SAME_SQUARES = 1e-7
_NESTED = 1e-7  # The share of a column's length that the larger model may leave.
_POINTS_PER_COLUMN = 4
_LEAST_POINTS = 200
_LEAST_DF = 0.01


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Tabular):
    """What `compare` gives. With several targets, each array gains a last axis.

    Attributes
    ----------
    models : tuple of str
        Each fit's formula, or its basis.
    edf, rss, aic, bic, log_evidence : ndarray
        A value for each fit. Lower AIC and BIC are better, and higher evidence.
    f, df, dof, p : ndarray
        The F test of each neighbouring pair. It is NaN unless one is nested in the other.
    notes : tuple of str
        Why a pair has no test.

    Examples
    --------
    >>> x = np.arange(8.0)
    >>> y = x**2 + np.cos(9 * x)
    >>> result = bf.compare(bf.fit(x, y), bf.fit(x, y, bf.Polynomial(2)))
    >>> int(result.aic.argmin()), bool(result.p[0] < 0.001)
    (1, True)
    """

    models: tuple[str, ...]
    edf: Array
    rss: Array
    aic: Array
    bic: Array
    log_evidence: Array
    f: Array
    df: Array
    dof: Array
    p: Array
    notes: tuple[str, ...]

    def _parts(self) -> Parts:
        values = {
            name: getattr(self, name) for name in ("edf", "rss", "aic", "bic", "log_evidence")
        }
        for name in ("df", "f", "p"):  # A pair's test stands beside the second of them.
            values[name] = np.concatenate([np.full_like(self.aic[:1], np.nan), getattr(self, name)])
        return {"model": self.models}, values

    def _remarks(self) -> list[str]:
        return list(self.notes)


def comparison(fits: Sequence[Statistics]) -> Comparison:
    models = [fit.internals for fit in fits]
    for number, other in enumerate(models[1:], 2):
        if why := _how_rows_differ(models[0], other):
            raise BasisfitError(f"Fits 1 and {number} are not to the same rows: {why}.")
    if len({str(model.quantile and model.quantile.q) for model in models}) > 1:
        raise BasisfitError(
            "These fits are not all of the mean, or of one quantile. Compare fits that are."
        )
    obstacles = [_obstacle(*pair) for pair in pairwise(models)]
    # As in R, a chain of nested fits shares the noise of its largest.
    largest = min(models, key=lambda model: np.min(model.solution.dof))
    is_chain = not any(obstacles) and all(_is_nested(model, largest) for model in models)
    tests = np.full((4, len(models) - 1, len(largest.summary.offset)), np.nan)
    for index, pair in enumerate(pairwise(models)):
        if not obstacles[index]:
            small, large = _by_size(*pair)
            tests[:, index] = _f_test(small, large, largest if is_chain else large)
    f, df, dof, p = map(models[0].by_target, tests)

    def each(name: str) -> Array:
        return np.array([_figure(fit, name) for fit in fits])

    result = Comparison(
        models=tuple(fit.formula or repr(fit.basis) for fit in fits),
        edf=each("edf"),
        rss=each("rss"),
        aic=each("aic"),
        bic=each("bic"),
        log_evidence=each("log_evidence"),
        f=f,
        df=df,
        dof=dof,
        p=p,
        notes=tuple(
            f"No F test of fits {i} and {i + 1}: {why}."
            for i, why in enumerate(obstacles, 1)
            if why
        ),
    )
    return models[0].styled(result)


def _figure(fit: Statistics, name: str) -> Array:
    found = np.full(np.shape(fit.sigma), np.nan)
    with suppress(BasisfitError):  # Not every loss has a likelihood.
        found[...] = getattr(fit, name)
    return found


def _same_weights(first: FittedModel, second: FittedModel) -> bool:
    one, other = first.summary.tally, second.summary.tally
    sums = [one.weight, one.log_weight], [other.weight, other.log_weight]
    return first.noise.is_classical and second.noise.is_classical and np.allclose(*sums, rtol=_SAME)


def _how_rows_differ(first: FittedModel, second: FittedModel) -> str | None:
    one, other = first.summary, second.summary
    if one.tally.n != other.tally.n:
        return f"they have {one.tally.n:,} and {other.tally.n:,}. Drop the rows with missing values from both"
    names = [model.reader.labels.targets for model in (first, second)]
    both_named = first.reader.formula and second.reader.formula
    if len(names[0]) != len(names[1]) or (both_named and names[0] != names[1]):
        return (
            f"their targets are {listing(names[0])} and {listing(names[1])}. Fit one, on one scale"
        )
    if first.reader.offset != second.reader.offset:
        agree = True  # Each has kept only its targets less its own offset.
    elif first.solution.effects or second.solution.effects:
        # A summary's own sums of squares are within the levels.
        squares = [
            fit.solution.effects.total_squares
            if fit.solution.effects
            else fit.summary.total_squares()
            for fit in (first, second)
        ]
        is_alike = first.model.intercept and second.model.intercept and _same_weights(first, second)
        agree = not is_alike or np.allclose(squares[0], squares[1], _SAME_SQUARES, 0)
    elif _same_weights(first, second):
        is_centred = first.model.intercept and second.model.intercept
        agree = all(
            np.allclose(
                one.total_squares(centred=way), other.total_squares(centred=way), _SAME_SQUARES, 0
            )
            for way in (False, is_centred)
        )
    elif one.sample and other.sample and len(one.sample.y) == len(other.sample.y) == one.tally.n:
        agree = np.allclose(
            np.sort(one.sample.y, axis=0), np.sort(other.sample.y, axis=0), rtol=_SAME, atol=0
        )
    else:
        agree = True  # Sums under other weights tell nothing.
    return None if agree else "their targets' values differ. Fit both to one table"


def _by_size(first: FittedModel, second: FittedModel) -> list[FittedModel]:
    return sorted([first, second], key=lambda model: -np.min(model.solution.dof))


def _obstacle(first: FittedModel, second: FittedModel) -> str | None:
    if first.solution.sparsity or second.solution.sparsity:
        return "a lasso chose its columns on these rows; compare errors on other rows"
    if first.solution.sandwich or second.solution.sandwich:
        return "it would ignore the robust errors; use the larger one's test or anova"
    if any(fit.solution.effects and not fit.solution.effects.are_fixed for fit in (first, second)):
        return "it does not hold with random intercepts; use aic, or anova"
    if not _same_weights(first, second):
        return "it needs least squares under the same weights; use the larger one's test or anova"
    small, large = _by_size(first, second)
    if np.min(small.solution.dof) - np.min(large.solution.dof) < _LEAST_DF:
        return "they are of one size"
    held = small.solution.constraints
    if large.solution.is_held or (held and any(held.binding)):
        return "constraints bind, other than fixed points or coefficients in the smaller model"
    if _is_nested(small, large):
        return None
    if _factors(small) != _factors(large):
        return "the larger does not list each term and fixed effect of the smaller"
    return "neither is nested in the other"


def _factors(fitted: FittedModel) -> set[frozenset[str]]:
    effects = fitted.solution.effects
    return {frozenset(name.split(":")) for name in (effects.names if effects else ())}


def _f_test(small: FittedModel, large: FittedModel, noise: FittedModel) -> Array:
    df = small.solution.dof - large.solution.dof
    f = np.maximum(small.solution.rss - large.solution.rss, 0.0) / df / noise.noise_variance
    return np.array(np.broadcast_arrays(f, df, noise.test_dof, f_p_value(f, df, noise.test_dof)))


def _is_nested(small: FittedModel, large: FittedModel) -> bool:
    """Whether the larger's columns span the smaller's."""
    if small is large:
        return True
    if not all(any(own <= other for other in _factors(large)) for own in _factors(small)):
        return False
    if small.reader.offset != large.reader.offset:
        return _spans_offsets(small, large)
    points = _shared_points(small, large)
    return points is not None and _spans(small, large, points)


def _spans_offsets(small: FittedModel, large: FittedModel) -> bool:
    """Whether they span the gap between the offsets too, as those of y ~ x do for y ~ offset(x)."""
    one = small.summary.sample
    other = large.summary.sample
    if not (one and other and len(one.x) == len(other.x) > large.solution.rank):
        return False
    return _spans(small, large, (one.x, other.x), other.y - one.y)


def _spans(
    small: FittedModel, large: FittedModel, points: tuple[Array, Array], *more: Array
) -> bool:
    inner, outer = (
        model.summary.design.columns(x) for model, x in zip((small, large), points, strict=True)
    )
    inner = np.hstack([inner, *more])
    inner, outer = (columns / nonzero(norms(columns, 0)) for columns in (inner, outer))
    return bool(norms(inner - outer @ np.linalg.lstsq(outer, inner)[0], 0).max() < _NESTED)


def _shared_points(small: FittedModel, large: FittedModel) -> tuple[Array, Array] | None:
    """Each one's inputs at the same rows: those that both kept, or else random ones."""
    one, other = small.summary.sample, large.summary.sample
    if one and other and np.array_equal(one.y, other.y) and len(one.x) > large.solution.rank:
        return one.x, other.x
    inputs = large.model.inputs
    if not set(small.model.inputs) <= set(inputs):
        return None
    count = max(_LEAST_POINTS, _POINTS_PER_COLUMN * large.model.width)
    random = np.random.default_rng(0)
    low, high = large.summary.ranges()
    x = random.uniform(low, high, (count, len(inputs)))
    for i, category in large.model.categories.items():
        x[:, i] = random.permutation(count) % (category.size + 1)
    return x[:, [inputs.index(name) for name in small.model.inputs]], x
