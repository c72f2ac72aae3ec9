"""The lasso's strength: down from that which keeps no column, until the criterion has turned."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from basisfit.numerics import Array
from basisfit.solve.choice.criteria import Criterion, Scores, tie_margin
from basisfit.solve.choice.selection import Selection, Trials
from basisfit.solve.penalised.elastic_net import ElasticNet, Standardised, UnitColumns, net_of
from basisfit.solve.solution import Sparsity

_STEPS_PER_DECADE = 20
_SHARES = 10.0 ** (-np.arange(12 * _STEPS_PER_DECADE) / _STEPS_PER_DECADE)  # Of the largest alpha.
_STRIDE = 5  # Candidates that are scored together.
_PATIENCE = 14  # Candidates past the best, which is a factor of 5.
_NEGLIGIBLE = 1e-3  # Of the noise's variance. An rss this near the least is least squares.
# With more columns than rows, the most parameters for each row. An exact fit would leave nothing to
# measure the noise by, and training errors mislead well before that.
_MOST_IF_TESTED = 0.75
_MOST_IF_UNTESTED = 0.5


class _Search(NamedTuple):
    alphas: Array
    scores: Scores
    best: int


def best_alphas(
    columns: UnitColumns, sparsity: Sparsity, criterion: Criterion
) -> tuple[Array, Selection]:
    """One for each target."""
    summary = columns.summary
    tests = criterion.held_out_summaries(summary.design.model) if criterion.holds_out else []
    parts = list(map(columns.part, tests))
    searches = [
        _search(columns, [part.of_target(k) for part in parts], sparsity, criterion, k)
        for k in range(len(summary.offset))
    ]
    alphas = np.array([each.alphas[each.best] for each in searches])
    return alphas, Selection(criterion.name, (_trials(searches),))


def _search(
    columns: UnitColumns,
    tests: list[Standardised],
    sparsity: Sparsity,
    criterion: Criterion,
    target: int,
) -> _Search:
    summary = columns.summary.of_target(target)
    n = summary.tally.n
    whole = net_of(columns, sparsity, target)
    nets = [whole] * len(tests)  # A holdout tests the fit to all the rows.
    if len(tests) > 1:
        others = ([*tests[:i], *tests[i + 1 :]] for i in range(len(tests)))
        nets = [ElasticNet(columns, training, sparsity, target) for training in others]
    share = _MOST_IF_TESTED if tests else _MOST_IF_UNTESTED
    most_edf = max(share * n, 1) if summary.design.model.width >= n else np.inf
    alphas = whole.largest_alpha() * _SHARES
    found: list[Scores] = []
    for stride in alphas.reshape(-1, _STRIDE):
        coef, edf = whole.along(stride)
        rss = np.maximum(whole.squares_on(whole.parts[0], coef), summary.rounding_squares())
        squares = np.zeros(_STRIDE)
        for net, test in zip(nets, tests, strict=True):
            squares += net.squares_on(test, coef if net is whole else net.along(stride)[0])
        held_out = (squares[:, None], sum(test.weight for test in tests)) if tests else None
        found.append(criterion.scored(summary, rss[:, None], n - edf[:, None], held_out))
        scores = Scores.stacked(found)
        scores = scores.taken(np.logical_and.accumulate(scores.edf[:, 0] <= most_edf))
        losses = scores.losses[:, 0]
        best = int((losses <= losses.min() + tie_margin(losses.min())).argmax())
        # Nearly dependent columns can bring a late gain, so the search goes on while one is possible.
        variance = scores.training_rms[best, 0] ** 2 * summary.tally.weight
        variance /= max(n - scores.edf[best, 0], 1)
        gain = rss[-1] - summary.reduced.residual_ss[0]
        is_noise = gain <= len(summary.reduced.factor) * variance  # What every column would cost.
        has_turned = len(losses) - best > _PATIENCE and is_noise
        if has_turned or gain <= _NEGLIGIBLE * variance or edf.max() > most_edf or not alphas[0]:
            break
    if losses[best] == np.inf:
        raise criterion.cannot_apply(summary)
    return _Search(alphas[: len(losses)], scores, best)


def _trials(searches: Sequence[_Search]) -> Trials:
    """Targets have their own units, so several are listed by the share of each one's largest."""
    count = max(len(each.alphas) for each in searches)

    def table(name: str) -> Array:
        joined = np.full((count, len(searches)), np.nan)
        for k, each in enumerate(searches):
            joined[: len(each.alphas), k] = getattr(each.scores, name)[:, 0]
        return joined

    is_single = len(searches) == 1
    return Trials(
        parameter="penalty" if is_single else "penalty / largest",
        values=searches[0].alphas if is_single else _SHARES[:count],
        scores=table("scores"),
        training_rms=table("training_rms"),
        held_out_rms=None if searches[0].scores.held_out_rms is None else table("held_out_rms"),
        chosen=np.arange(count)[:, None] == [each.best for each in searches],
    )
