"""F tests of the whole model and of each term."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from basisfit.design.conversion import dense, to_user
from basisfit.numerics import Array
from basisfit.numerics.linalg import nonzero, norms
from basisfit.solve.rank import find_rank
from basisfit.solve.solution import Solution
from basisfit.text import aligned

OVERALL = "(all terms)"


class FTest(NamedTuple):
    """With several targets, `df` may have and the others do have a value for each."""

    df: Any
    dof: Any
    f: Any
    p: Any


class Anova(Mapping[str, FTest]):
    """A test for each term by its name, and the `overall` one.

    Each term is tested given all the others, apart from the interactions that contain it (type II).
    """

    def __init__(self, overall: FTest, terms: dict[str, FTest]) -> None:
        self.overall, self._terms = overall, terms

    def __getitem__(self, term: str) -> FTest:
        return self._terms[term]

    def __iter__(self) -> Iterator[str]:
        return iter(self._terms)

    def __len__(self) -> int:
        return len(self._terms)

    def rows(self, target: int = 0) -> list[list[str]]:
        lines = [["term", "df", "F", "p"]]
        for name, test in [(OVERALL, self.overall), *self.items()]:
            df, _, f, p = (np.ravel(value)[min(target, np.size(value) - 1)] for value in test)
            cells = (
                f"{df:.4g}",
                f"{f:.2f}" if f < 1e6 else f"{f:.3g}",
                "<0.001" if p < 0.001 else f"{p:.3f}",
            )
            lines.append([name, *("-" if cell == "nan" else cell for cell in cells)])
        return lines

    def __repr__(self) -> str:
        return "\n\n".join(
            "\n".join(aligned(self.rows(k))) for k in range(min(np.size(self.overall.f), 6))
        )


def anova(solution: Solution, variance: Array, dof: Any, single_target: bool) -> Anova:
    """Wald's form, so that it also serves robust and posterior covariances."""
    from scipy.special import chdtrc, fdtrc

    model, count = solution.summary.design.model, len(variance)
    conversion, penalised = dense(to_user(solution.summary.design)), bool(solution.penalties)
    shared = solution.spread.gains is None or solution.spread.gains.shape[1] == 1
    roots = [
        (solution.spread.full_root(k), solution.coef_spread.full_root(k))
        for k in range(1 if shared else count)
    ]
    columns = [np.arange(each.start, each.stop) for each in model.term_columns]
    undetermined = (
        np.zeros(model.width, bool)
        if solution.undetermined is None
        else solution.undetermined.coefficients
    )
    shares = solution.column_edf() if penalised else None

    working, coef = solution.working, solution.coef
    if (
        solution.undetermined is not None and not penalised
    ):  # The roots are of the basic columns alone.
        rank = find_rank(solution.summary)
        working = rank.root @ rank.reduced.targets
        coef = conversion @ working

    def squares(tested: Array) -> tuple[Array, int]:
        # Working columns are the accurate ones, and say the same unless other terms feed into these.
        alone = not np.delete(conversion[tested], tested, axis=1).any()
        values = (working if alone else coef)[tested]
        parts = [
            _whitened(
                pair[not alone][tested],
                values if shared else values[:, [k]],
                1e-6 if penalised else 1e-13,
            )
            for k, pair in enumerate(roots)
        ]
        return np.concatenate([part for part, _ in parts]), min(rank for _, rank in parts)

    def test(own: Array, higher: Array, *, whole: bool = False) -> FTest:
        (total, rank), (theirs, their_rank) = squares(np.append(own, higher)), squares(higher)
        df = (
            np.full(count, rank - their_rank)
            if shares is None
            else shares[own].sum(axis=0) + np.zeros(count)
        )
        f = np.maximum(total - theirs, 0.0) / variance / np.where(df > 0, df, np.nan)
        if undetermined[own].any() and not whole:
            f = f * np.nan
        p = np.where(
            np.isinf(dof), chdtrc(df, f * df), fdtrc(df, np.where(np.isinf(dof), 1, dof), f)
        )
        return (
            FTest(df[0].item(), dof, f[0].item(), p[0].item())
            if single_target
            else FTest(df, dof, f, p)
        )

    nothing, inputs = np.empty(0, int), [set(term.inputs) for term in model.terms]
    products = [i for i, used in enumerate(inputs) if len(used) > 1]
    tests = {
        term.name: test(
            own, np.concatenate([nothing, *(columns[i] for i in products if used < inputs[i])])
        )
        for term, own, used in zip(model.terms, columns, inputs, strict=True)
    }
    return Anova(test(np.arange(model.intercept, model.width), nothing, whole=True), tests)


def _whitened(root: Array, values: Array, tolerance: float) -> tuple[Array, int]:
    """values' (root root')⁺ values for each column of values, and the rank."""
    if not root.size or not np.isfinite(root).all():
        return np.zeros(values.shape[1]), 0
    lengths = nonzero(norms(root, 1))[:, None]
    left, singular, _ = np.linalg.svd(root / lengths, full_matrices=False)
    kept = singular > tolerance
    scores = left[:, kept].T @ (values / lengths) / singular[kept, None]
    return np.square(scores).sum(axis=0), int(kept.sum())
