"""What needs attention, in plain words. Each check raises a false alarm about once in a thousand.

The checks use the rows that the fit keeps, which are all of them up to about 2,000.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from basisfit.errors import listing
from basisfit.inference.influence import Diagnostics, of_sample
from basisfit.inference.sandwich import unassessed_note
from basisfit.numerics import Array
from basisfit.numerics.linalg import nonzero, norms
from basisfit.solve.solution import Solution

_FALSE_ALARM = 1e-3
_MOST_INPUTS = 20
_MOST_COLUMNS = 300
_FITTED = "the fitted value"

Describe = Callable[[int, float], str]  # An input's position and value, as "name = value".


def concerns(solution: Solution, targets: int, describe: Describe) -> list[list[str]]:
    """For each of the first targets."""
    summary, model = solution.summary, solution.summary.design.model
    found: list[list[str]] = [[] for _ in range(targets)]
    if solution.undetermined is not None:
        names = [model.names[j] for j in np.flatnonzero(solution.undetermined.coefficients)]
        for notes in found:
            notes.append(
                f"The columns are dependent (rank {solution.rank:,} of {model.width:,}), "
                f"so the data cannot determine {listing(names, 6)}. Remove one."
            )
    if note := unassessed_note(solution):
        for notes in found:
            notes.append(note)
    if summary.sample is None or model.width > 10 * _MOST_COLUMNS:
        return found
    # A row is judged against the others, since a stated noise level may be wrong.
    columns, residuals, diagnostics = of_sample(replace(solution, known_variance=None))
    for k, notes in enumerate(found):
        dof = float(np.ravel(solution.dof)[min(k, np.size(solution.dof) - 1)])
        if dof >= 4 and solution.rss[k] > 1e4 * summary.rounding_squares()[k]:
            own = Diagnostics(*(each[:, k] for each in diagnostics))
            notes += _of_target(solution, k, dof, columns, residuals[:, k], own, describe)
    return found


def _of_target(
    solution: Solution,
    k: int,
    dof: float,
    columns: Array,
    residuals: Array,
    rows: Diagnostics,
    describe: Describe,
) -> Iterator[str]:
    from scipy.special import chdtrc

    summary, sample = solution.summary, solution.summary.sample
    assert sample is not None
    model = summary.design.model
    roots = np.ones(len(residuals)) if sample.weights is None else np.sqrt(sample.weights)
    levels = {used[0]: f.term_name(()) for f, used in model.features if f.is_categorical}
    axes = {
        name: sample.x[:, i]
        for i, name in enumerate(model.inputs[:_MOST_INPUTS])
        if i not in levels
    }
    if len(model.inputs) > 1:
        axes[_FITTED] = sample.y[:, k] - residuals
    bent, advice = None, "" if solution.penalties else ", or use robust errors"
    if model.width <= _MOST_COLUMNS and axes:
        bent = _curvature(axes, columns * roots[:, None], residuals * roots, roots)
    if bent is not None:
        fix = (
            "Try a transform of the target, or an interaction."
            if bent == _FITTED
            else "Try a higher degree, or a smooth."
        )
        yield f"The residuals still curve with {bent}. {fix}"

    def point(row: int, verdict: str) -> str:
        where = ", ".join(describe(i, value) for i, value in enumerate(sample.x[row, :4].tolist()))
        where = (where or "the row") + ", …" * (len(model.inputs) > 4)
        return (
            f"One point {verdict}: {where} with target {sample.y[row, k]:.6g}. "
            "Check it, or fit without it."
        )

    categories = {name: sample.x[:, i] for i, name in levels.items()}
    uneven = _uneven_noise(axes, categories, rows.studentized)
    sizes = np.abs(np.where(np.isnan(rows.studentized), 0.0, rows.studentized))
    worst = int(sizes.argmax())
    # A curve or uneven noise explains a large residual, unless that outweighs all the others.
    unexplained = (bent is None and uneven is None) or sizes[worst] > np.sqrt(dof)
    if (row := _deciding_row(rows, dof, summary.tally.n)) is not None:
        yield point(row, "decides much of the fit")
    elif (
        len(residuals) < summary.tally.n / 2
        and 3 * np.mean(np.square(residuals * roots)) < solution.rss[k] / summary.tally.n
    ):
        yield "A few rows with very large residuals make up most of the error. Find them with diagnostics."
    elif unexplained and _is_outlier(sizes[worst], dof, summary.tally.n):
        yield point(worst, "is far off the fit")
    elif bent is None and solution.sandwich is None and uneven:
        yield (
            f"The noise is uneven: it changes {uneven[1]:.1f}-fold with {uneven[0]}, "
            f"so the errors and intervals may mislead. Give weights{advice}."
        )
    if solution.known_variance is not None and solution.precisions is None:
        ratio = solution.rss[k] / dof
        if ratio > 1.5 and chdtrc(dof, solution.rss[k]) < _FALSE_ALARM:
            yield (
                f"The residuals are {ratio**0.5:.1f} times as large as y_std allows, "
                "so the errors are too small."
            )


def _is_outlier(studentized: float, dof: float, n: int) -> bool:
    """Bonferroni's test, for the largest of n."""
    from scipy.special import stdtr

    return bool(2 * n * stdtr(dof - 1, -abs(studentized)) < _FALSE_ALARM)


def _deciding_row(rows: Diagnostics, dof: float, n: int) -> int | None:
    """One that is both off the others' fit and pulls it far; or one that stands alone."""
    pull = np.nan_to_num(rows.cooks_distance, nan=0.0)
    row = int(pull.argmax())
    if pull[row] > 0.5 and _is_outlier(rows.studentized[row], dof, n):
        return row
    leverage = np.nan_to_num(rows.leverage, nan=0.0)
    row = int(leverage.argmax())
    return row if leverage[row] > 0.9 and n - dof <= 4 and np.sort(leverage)[-2] < 0.3 else None


def _curvature(
    axes: dict[str, Array], columns: Array, residuals: Array, roots: Array
) -> str | None:
    """The axis along which a few more polynomial terms would explain the most, if beyond chance."""
    from scipy.special import fdtrc

    explained = _span(columns / nonzero(norms(columns, 0)))
    residuals = residuals - explained @ (explained.T @ residuals)
    best: tuple[float, str | None] = (_FALSE_ALARM / len(axes), None)
    total = residuals @ residuals
    for name, values in axes.items():
        if not np.ptp(values):
            continue
        t = np.arccos(np.clip(2 * (values - values.min()) / np.ptp(values) - 1, -1, 1))
        extra = np.cos(np.outer(t, np.arange(2, 26))) * roots[:, None]
        extra /= nonzero(norms(extra, 0))
        extra -= explained @ (explained.T @ extra)
        new = extra[:, norms(extra, 0) > 1e-4]  # The lowest degrees that the model lacks.
        for count in (1, 4):
            span = _span(new[:, :count], 1e-6)
            spare = len(residuals) - explained.shape[1] - span.shape[1]
            scores = span.T @ residuals
            # The larger of the classical and a robust variance, so that uneven noise is no curve.
            rest = np.square(residuals - span @ scores)
            if spare < 3 or not span.shape[1] or scores @ scores < 0.02 * total:
                continue
            noise = max(
                rest.sum() / spare, float(np.mean(np.square(span).T @ rest)) * len(rest) / spare
            )
            chance = 2 * fdtrc(span.shape[1], spare, scores @ scores / span.shape[1] / noise)
            if chance < best[0] and not (name == _FITTED and best[1]):
                best = chance, name
    return best[1]


def _span(matrix: Array, tolerance: float = 1e-10) -> Array:
    left, singular, _ = np.linalg.svd(matrix, full_matrices=False)
    return left[:, singular > tolerance]


def _uneven_noise(
    axes: dict[str, Array], categories: dict[str, Array], studentized: Array
) -> tuple[str, float] | None:
    """The input with which the residuals' size changes, and by what ratio."""
    known = np.isfinite(studentized)
    sizes = np.abs(studentized[known])
    if len(sizes) < 15:
        return None
    for inputs, check in ((categories, _odd_level), (axes, _trend)):
        for name, values in inputs.items():
            if not np.ptp(values := values[known]):
                continue
            chance, one, other = check(values, sizes)
            low, high = sorted((sizes[one].mean(), sizes[other].mean()))
            if chance < _FALSE_ALARM / (len(axes) + len(categories)) and high > 1.5 * low > 0:
                return name, high / low
    return None


def _trend(values: Array, sizes: Array) -> tuple[float, Array, Array]:
    """The chance of such a trend in the sizes, and the rows at either end."""
    from scipy.special import ndtr

    z = np.corrcoef(_ranks(values), np.minimum(sizes, 3))[0, 1] * np.sqrt(len(sizes))
    low, high = np.quantile(values, [0.25, 0.75])
    return 2 * ndtr(-abs(z)), values <= low, values >= high


def _odd_level(values: Array, sizes: Array) -> tuple[float, Array, Array]:
    """The chance that any level's sizes rank so far from the rest, then its rows and the rest."""
    from scipy.special import ndtr

    _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    ranks, n = _ranks(sizes), len(sizes)
    sums = np.bincount(codes, ranks - ranks.mean())
    z = np.abs(sums) / np.sqrt(ranks.var(ddof=1) * counts * (n - counts) / n)
    tests = len(z) if len(z) > 2 else 1  # Two levels make one comparison.
    return 2 * tests * ndtr(-z.max()), codes == z.argmax(), codes != z.argmax()


def _ranks(values: Array) -> Array:
    ordered = np.sort(values)
    return np.searchsorted(ordered, values) + np.searchsorted(ordered, values, "right")
