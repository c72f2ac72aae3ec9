"""The coefficient table, as text and as HTML."""

from collections.abc import Iterator, Sequence
from html import escape
from itertools import groupby
from math import floor, isfinite, log10
from textwrap import fill
from typing import NamedTuple

import numpy as np

from basisfit import tabulate
from basisfit.errors import counted
from basisfit.inference.notes import concerns
from basisfit.inference.statistics import Statistics, is_stated
from basisfit.io.rows import Labels
from basisfit.model.model import Model
from basisfit.numerics import Array
from basisfit.present.constraints import constraint_facts
from basisfit.present.effects import effect_facts
from basisfit.present.noise import noise_facts
from basisfit.solve.noise import CLASSICAL, Noise
from basisfit.tabulate import aligned, of_target, p_text

_MOST_ROWS = 60
_KEPT_ROWS = 55  # Of a longer table.
_LAST_ROWS = 5
_FIRST_OF_A_CURVE = 25
_FIRST_OF_A_CATEGORY = 3
_MOST_TARGETS = 6
_MOST_TITLE_TERMS = 8
_MOST_DIGITS = 15


class Section(NamedTuple):
    """What is shown of one target."""

    title: str
    rows: list[list[str]]  # The header first.
    facts: list[str]
    concerns: list[str]


def sections(fit: Statistics) -> Iterator[Section]:
    statistic = "z" if np.isinf(fit.internals.test_dof).all() else "t"
    header = ["term", "estimate", "std. error", statistic, "p", "95% lower", "95% upper"]
    model = fit.internals.model
    smooths = {
        term.name: columns
        for term, columns in zip(model.terms, model.term_columns, strict=True)
        if model.is_smooth(term)
    }
    edf = fit.internals.solution.column_edf() if smooths else np.empty((0, 1))
    hidden = {j for columns in smooths.values() for j in range(columns.start, columns.stop)}
    shown = [j for j in range(model.width)[fit.internals.reported] if j not in hidden]
    targets = fit.targets[:_MOST_TARGETS]
    noticed = [[note.text for note in notes] for notes in concerns(fit.internals, len(targets))]
    limits = np.moveaxis(fit.conf_int(), 1, 0)
    numbers = np.atleast_3d([fit.coef, fit.stderr, fit.tvalues, fit.pvalues, *limits])
    numbers = np.pad(numbers, ((0, 0), (model.width - len(fit.names), 0), (0, 0)))
    for k, target in enumerate(targets):
        curves = [
            f"{name}: a smooth with {of_target(edf[columns].sum(axis=0), k):.2f} effective parameters "
            f"of {columns.stop - columns.start}"
            for name, columns in smooths.items()
        ]
        rows = [header, *_rows(model, numbers[..., k].T, shown)]
        if fit.internals.solution.sparsity:  # Only the kept columns, and no errors.
            kept = [j for j in shown if numbers[0, j, k] or j < model.intercept]
            rows = [row[:2] for row in [header, *_rows(model, numbers[..., k].T, kept)]]
        yield Section(title_of(fit, target), rows, curves + _facts(fit, k), noticed[k])


def most_telling(model: Model, columns: Sequence[int], count: int) -> list[int]:
    """So many of these columns, in their order. No long term, least of all a category, hides another."""
    levels = {
        variable
        for (feature, _), variables in zip(model.features, model.feature_variables, strict=True)
        if feature.is_categorical
        for variable in variables
    }
    places = {
        j: j - span.start for span in model.term_columns for j in range(span.start, span.stop)
    }
    last = columns[-_LAST_ROWS:]

    def urgency(j: int) -> tuple[bool, bool, int, bool]:
        of_level = not levels.isdisjoint(model.monomials[j])
        place = places.get(j, -1)
        is_late = place >= (_FIRST_OF_A_CATEGORY if of_level else _FIRST_OF_A_CURVE)
        return is_late, of_level, place, j not in last

    return sorted(sorted(columns, key=urgency)[:count])


def scatter_name(labels: Labels, noise: Noise = CLASSICAL) -> str:
    """Where the noise was stated, `sigma` is the scatter as a multiple of it."""
    return "reduced chi" if is_stated(labels, noise) else "sigma"


def _rows(model: Model, numbers: Array, shown: list[int]) -> list[list[str]]:
    """`numbers` has a row for each coefficient, in the order of the header."""

    def row(j: int) -> list[str]:
        coef, error, t, p, *limits = numbers[j]
        return [
            model.names[j],
            _estimate(coef, error),
            significant(error, 3),
            significant(t, 3) if abs(t) >= 1e4 else fixed(t, 2),
            p_text(p),
            *(_estimate(limit, error, spare=1) for limit in limits),
        ]

    if len(shown) <= _MOST_ROWS:
        return list(map(row, shown))
    rows: list[list[str]] = []
    for is_kept, run in groupby(shown, set(most_telling(model, shown, _KEPT_ROWS)).__contains__):
        columns = list(run)
        if is_kept or len(columns) == 1:
            rows += map(row, columns)
        else:
            rows.append([f"... {len(columns):,} more", *[""] * numbers.shape[1]])
    return rows


def title_of(fit: Statistics, target: str) -> str:
    if fit.formula is not None:
        return fit.formula if len(fit.targets) == 1 else f"{target} in {fit.formula}"
    terms = [term.name for term in fit.internals.model.terms] or ["1"]
    shown = terms if len(terms) <= _MOST_TITLE_TERMS else [*terms[:3], "...", terms[-1]]
    return f"{target} ~ {' + '.join(shown)}{'' if fit.has_intercept else ' - 1'}"


def _facts(fit: Statistics, k: int) -> list[str]:
    dropped = f" ({fit.n_dropped:,} more dropped for missing values)" if fit.n_dropped else ""
    dof = f"{of_target(fit.dof, k):,.1f}".removesuffix(".0")
    kind = "R-squared" if fit.internals.model.intercept else "Uncentred R-squared"
    scatter = scatter_name(fit.internals.reader.labels, fit.noise)
    sigma = significant(of_target(fit.sigma, k), 4)
    if (loss := fit.internals.quantile) is None:
        plain, adjusted = (_share(of_target(each, k)) for each in (fit.r2, fit.r2_adjusted))
        closeness = f"{kind} {plain} (adjusted {adjusted})"
    else:
        closeness = f"Quantile {loss.q}, with check loss {significant(loss.total, 6)}"
    if (m_loss := fit.internals.m_loss) is None:
        closeness += (
            f"; AIC {fixed(of_target(fit.aic, k), 1)}; BIC {fixed(of_target(fit.bic, k), 1)}"
        )
    else:
        closeness = f"{m_loss.title}, with robust {closeness.replace('Unc', 'unc')}"
    facts = [
        f"{counted(fit.n, 'row')}{dropped}; {scatter} {sigma} on {dof} degrees of freedom",
        closeness,
    ]
    facts += effect_facts(fit.internals, k)
    if fit.chi2 is not None and loss is None:
        stated = "y_std" if fit.noise.is_classical else "the stated noise"
        basis = f"; errors follow from {stated} alone" * (fit.internals.solution.sandwich is None)
        facts.append(f"Chi-squared {significant(of_target(fit.chi2, k), 4)}{basis}")
    if (precisions := fit.internals.solution.precisions) is not None:
        alpha, beta = precisions[:, k]
        facts.append(
            f"Prior precision {alpha:.4g}; noise precision {beta:.4g}; log evidence "
            f"{of_target(fit.log_evidence, k):.2f}"
        )
    if fit.selection is not None:
        chosen = (
            f"{t.parameter} {t.values[t.chosen[:, k]][0]}"
            if t.values.dtype.kind == "i"
            else t.parameter
            for t in fit.selection.trials
        )
        facts.append(f"Chosen by {fit.selection.criterion}: {'; '.join(chosen)}")
        facts += fit.selection.remarks
    if fit.internals.solution.sparsity:
        facts += _lasso_facts(fit, k)
    elif not fit.internals.model.smooths and of_target(fit.penalty, k):
        facts.append(
            f"Penalty {of_target(fit.penalty, k):.4g}, "
            f"leaving {of_target(fit.edf, k):.2f} effective parameters"
        )
    if fit.internals.solution.sandwich is not None:
        facts.append(f"Robust standard errors: {fit.internals.solution.sandwich.name}")
    facts += constraint_facts(fit.internals.solution, k)
    facts += noise_facts(fit.internals)
    return facts + [note.text for note in fit.internals.reader.remarks(k)]


def _lasso_facts(fit: Statistics, k: int) -> list[str]:
    solution = fit.internals.solution
    assert solution.sparsity is not None
    l1_ratio, standardised = solution.sparsity
    method = "Lasso with" if l1_ratio == 1 else f"Elastic net with l1_ratio {l1_ratio:g} and"
    coef = solution.coef[fit.has_intercept :, k]
    return [
        f"{method} alpha {of_target(fit.penalty, k):.4g}{' on standardised columns' * standardised}: "
        f"{np.count_nonzero(coef):,} of {counted(len(coef), 'column')} kept, and any others are 0",
        "No standard errors or tests, as the coefficients were chosen and shrunk on these rows",
    ]


def _estimate(value: float, error: float, spare: int = 2) -> str:
    """Digits down to a little below the error's first, so that none that is known is hidden."""
    digits = 7
    if value and error > 0 and isfinite(value) and isfinite(error):
        digits = floor(log10(abs(value))) - floor(log10(error)) + 1 + spare
        return significant(value, min(max(digits, 2 + spare), _MOST_DIGITS))
    return f"{value:.{_MOST_DIGITS if error == 0 else digits}g}" if isfinite(value) else "-"


def significant(value: float, digits: int) -> str:
    if not isfinite(value) or not value:
        return "-" if value else "0"
    if 10 ** (digits - 1) <= abs(value) < 1e6:
        return f"{value:.0f}"
    return f"{value:#.{digits}g}".removesuffix(".")


def fixed(value: float, decimals: int) -> str:
    return f"{value:z.{decimals}f}" if isfinite(value) else "-"


def _share(value: float) -> str:
    """With enough digits to tell it from 1."""
    return fixed(value, min(max(4, 1 - floor(log10(1 - value))), _MOST_DIGITS) if value < 1 else 4)


def _omitted(fit: Statistics) -> list[str]:
    rest = len(fit.targets) - _MOST_TARGETS
    return [f"... and {counted(rest, 'more target')}"] if rest > 0 else []


def as_text(fit: Statistics) -> str:
    parts = []
    for title, rows, facts, noticed in sections(fit):
        parts.append("\n".join([title, "", *aligned(rows), "", *facts]))
        notes = (fill(note, 100, initial_indent="- ", subsequent_indent="  ") for note in noticed)
        if noticed:
            parts.append("\n".join(["Needs attention:", *notes]))
    return "\n\n".join(parts + _omitted(fit))


def as_html(fit: Statistics) -> str:
    parts = [
        f"<p><code>{escape(title)}</code></p>{tabulate.as_html(rows)}"
        f"<p>{'<br>'.join(map(escape, facts))}</p>"
        + "".join(f"<p><b>Needs attention:</b> {escape(note)}</p>" for note in noticed)
        for title, rows, facts, noticed in sections(fit)
    ]
    return "".join(parts + [f"<p>{text}</p>" for text in _omitted(fit)])
