"""What needs attention, in plain words. Each check raises a false alarm about once in a thousand.

The checks use the rows that the fit keeps: a sample of up to about 2,000, and the first few hundred.
"""

from collections.abc import Iterator

import numpy as np

from basisfit.errors import Note, listing
from basisfit.inference.fitted import FittedModel
from basisfit.inference.influence import hat_covariance
from basisfit.inference.notes import advice
from basisfit.inference.notes.causes import Causes, find_causes
from basisfit.inference.notes.residuals import FALSE_ALARM, FITTED, WeightedResiduals, span_of
from basisfit.inference.notes.serial import ResidualSeries, correlation
from basisfit.inference.sandwich import unassessed_note
from basisfit.io.rows import Block
from basisfit.numerics import Array
from basisfit.numerics.linalg import column_squares
from basisfit.numerics.threads import serial_blas

_MOST_INPUTS = 20
_MOST_SPANNED_COLUMNS = 300
_MOST_COLUMNS = 3000
_LEAST_DOF = 4
_LEAST_EXCESS = 1.5  # Of chi-squared over its degrees of freedom.
_LONE_LEVERAGE = 0.999  # Sound fits to a skewed input often come near it.
_CLOSEST_PAIRS = 0.1  # Of a sample in order of date, the share that may still be neighbours.


def concerns(fitted: FittedModel, targets: int) -> list[list[Note]]:
    """For each of the first targets."""
    solution = fitted.solution
    summary = fitted.summary
    found = [list(_of_coefficients(fitted)) for _ in range(targets)]
    if summary.sample is None or fitted.model.width > _MOST_COLUMNS:
        return found
    dofs = np.broadcast_to(solution.dof, len(solution.rss))
    inexact = solution.rss > 1e4 * summary.rounding_squares()
    inexact &= not (fitted.m_loss and fitted.m_loss.is_exact)
    span = None
    with np.errstate(all="ignore"), serial_blas():
        for k, notes in enumerate(found):
            if dofs[k] < _LEAST_DOF or not inexact[k]:
                continue
            # Noise in x, or a stated covariance, puts patterns into the residuals of a sound fit.
            if not fitted.stated_by:
                rows = _residuals(fitted, summary.sample, k)
                if span is None and fitted.model.width <= _MOST_SPANNED_COLUMNS:
                    span = span_of(rows.columns)
                notes += _of_residuals(fitted, k, rows._replace(span=span))
            notes += _of_stated_noise(fitted, k, float(dofs[k]))
    return found


def _of_coefficients(fitted: FittedModel) -> Iterator[Note]:
    solution = fitted.solution
    model = fitted.model
    if solution.undetermined is not None:
        names = [model.names[j] for j in np.flatnonzero(solution.undetermined.coefficients)]
        cause = f"The columns are dependent (rank {solution.rank:,} of {model.width:,})"
        if fitted.reported.start:
            names = [name for name in names if name != model.names[0]]
            cause = "The fixed effects absorb a column, or the columns are dependent"
        yield Note(
            "dependent", f"{cause}, so the data cannot determine {listing(names, 6)}. Remove one."
        )
    if text := unassessed_note(solution):
        yield Note("clusters", text)
    if (loss := fitted.m_loss) and loss.is_exact and loss.outliers:
        yield Note(
            "exact",
            "Half the rows or more lie exactly on the fit, so sigma and the errors are 0 and every "
            "other row is an outlier. If the target takes only a few values, fit without loss.",
        )


def _residuals(fitted: FittedModel, block: Block, k: int) -> WeightedResiduals:
    """Under another loss, each is taken by its pull on the fit, which is what averages to 0."""
    summary = fitted.summary
    model = fitted.model
    columns = summary.design.columns(block.x)
    means = summary.offset[k] + columns @ fitted.solution.working[:, k]
    roots = np.ones(len(means)) if block.weights is None else np.sqrt(block.weights)
    values = (block.y[:, k] - means) * roots
    if fitted.noise.loss:
        values = values * fitted.noise.loss.weights(values)
    levels = {i: category.term_name(()) for i, category in model.categories.items()}
    inputs = enumerate(model.inputs[:_MOST_INPUTS])
    axes = {name: block.x[:, i] for i, name in inputs if i not in levels}
    if len(model.inputs) > 1:
        axes[FITTED] = means
    categories = {name: block.x[:, i] for i, name in levels.items()}
    return WeightedResiduals(values, roots, columns * roots[:, None], None, axes, categories)


def _of_residuals(fitted: FittedModel, k: int, rows: WeightedResiduals) -> Iterator[Note]:
    noise = fitted.noise
    sandwich = fitted.solution.sandwich
    sample = fitted.summary.sample
    assert sample is not None
    hat_root = _hat_root(fitted, k, rows)
    dates = _dates(fitted, sample)
    causes = find_causes(rows, hat_root, dates, with_outliers=not noise.loss)
    if causes.bend and not (noise.correlation and causes.close_call):
        yield advice.curve_note(fitted, causes)
    if fitted.solution.effects is not None:  # Each level shrinks and ties its own residuals.
        return
    if causes.outliers:
        yield advice.outliers_note(fitted, k, causes.outliers)
    elif not noise.loss and _has_unseen_outliers(fitted, k, rows):
        yield advice.unseen_outliers_note(fitted)
    elif (row := _lone_row(hat_root)) is not None and len(sample.x) == fitted.summary.tally.n:
        yield advice.leverage_note(fitted, k, row)
    serial = None
    if not (causes.bend or noise.correlation or (sandwich and sandwich.allows_correlation)):
        serial = _serial_note(fitted, k, rows, causes)
        yield from [serial] if serial else []
    allowed_for = sandwich or noise.variance or (noise.loss and not fitted.m_loss)
    if causes.uneven and not allowed_for:
        yield advice.uneven_note(
            fitted, causes.uneven, correlated=bool(serial or noise.correlation)
        )


def _hat_root(fitted: FittedModel, k: int, rows: WeightedResiduals) -> Array:
    """That of a fit to these rows alone, unless a penalty holds the fit in place."""
    solution = fitted.solution
    if rows.span is not None and not solution.penalties:
        return rows.span
    if fitted.noise.correlation or fitted.noise.loss:  # Their covariances give no hat matrix.
        return rows.columns[:, :0]
    return rows.columns @ hat_covariance(solution).without_null_space().full_root(k)


def _dates(fitted: FittedModel, block: Block) -> Array | None:
    return block.x[:, fitted.reader.dates[0]] if fitted.reader.dates else None


def _serial_note(
    fitted: FittedModel, k: int, rows: WeightedResiduals, causes: Causes
) -> Note | None:
    """The sample of a large table has gaps, so neighbours are sought among its first rows."""
    summary = fitted.summary
    assert summary.sample is not None
    dates = _dates(fitted, summary.sample)
    targets = summary.sample.y[:, k]
    if dates is None and _is_sorted(targets) and not any(map(_is_sorted, summary.sample.x.T)):
        return None  # Sorting by the target makes any residuals follow each other.
    rho = causes.rho
    series = ResidualSeries.of(len(targets), dates, rows.categories)
    if len(targets) < summary.tally.n:
        if dates is not None:
            rho = correlation(series.closest(dates, _CLOSEST_PAIRS), rows.values) or rho
        if summary.head is not None and not fitted.noise.loss:
            head = _residuals(fitted, summary.head, k)
            first = ResidualSeries.of(
                len(head.values), _dates(fitted, summary.head), head.categories
            )
            rho = correlation(first, head.values) or rho
            if not series.repeats and (first.repeats or first.by):
                series = first
    if rho is None:
        return None
    date = None if dates is None else fitted.model.inputs[fitted.reader.dates[0]]
    return advice.serial_note(fitted, rho, date, series, close_call=causes.close_call)


def _is_sorted(values: Array) -> bool:
    steps = np.diff(values)
    return bool((steps >= 0).all() or (steps <= 0).all())


def _has_unseen_outliers(fitted: FittedModel, k: int, rows: WeightedResiduals) -> bool:
    n = fitted.summary.tally.n
    sampled = np.mean(np.square(rows.values))
    return len(rows.values) < n / 2 and bool(3 * sampled < fitted.solution.rss[k] / n)


def _lone_row(hat_root: Array) -> int | None:
    """One that a small model has to pass through, wherever its target lies."""
    leverage = column_squares(hat_root.T)
    second, first = np.sort(leverage)[-2:]
    alone = first > _LONE_LEVERAGE and second < 0.3 and leverage.sum() < 4.001
    return int(leverage.argmax()) if alone else None


def _of_stated_noise(fitted: FittedModel, k: int, dof: float) -> Iterator[Note]:
    from scipy.special import chdtrc

    solution = fitted.solution
    if solution.known_variance is None or solution.precisions is not None:
        return
    if fitted.noise.loss and not fitted.stated_by:
        return
    ratio = solution.rss[k] / dof
    if ratio > _LEAST_EXCESS and chdtrc(dof, solution.rss[k]) < FALSE_ALARM:
        yield advice.understated_note(fitted, ratio**0.5)
