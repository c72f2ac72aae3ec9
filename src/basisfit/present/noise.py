"""Which noise model a fit used and why, in words."""

from math import isclose, log

import numpy as np

from basisfit.inference.fitted import FittedModel
from basisfit.solve.variance.weights import MeanVariance


def noise_facts(fitted: FittedModel) -> list[str]:
    lines = {"Noise": _model(fitted), "New rows": _of_new_rows(fitted)}
    return [f"{title}: {text}" for title, text in lines.items() if text]


def _model(fitted: FittedModel) -> str | None:
    noise = fitted.noise
    if not noise.is_classical:
        text = str(noise)
        asked = not (noise.reasons or noise.loss or fitted.stated_by)
        return text[0].lower() + text[1:] + " (as asked)" * asked
    if fitted.solution.sandwich is not None and not noise.reasons:
        return None  # Robust errors assume no model.
    text = "constant and independent"
    if fitted.reader.labels.weights_are_std:
        text = "independent, and as large as y_std states"
    elif _weights_differ(fitted):
        text = "independent, with a variance in proportion to 1 / weight"
    return f"{text} ({'; '.join(noise.reasons) or 'assumed'})"


def _of_new_rows(fitted: FittedModel) -> str | None:
    """Where their weights come from, if the fit had any."""
    reader = fitted.reader
    what = "y_std" if reader.labels.weights_are_std else "weights"
    if reader.weights_at(dict.fromkeys(reader.labels.inputs, np.empty(0))) is not None:
        return f"{what} from {reader.weights}"
    function = fitted.of_weights
    if not isinstance(function, MeanVariance):
        learned = f"noise as {function}, learned from the fit's {what}"
    elif _weights_differ(fitted):
        learned = "the noise of an average row"
    else:
        return None
    if reader.weights is None or not reader.weighs_new_rows:
        return learned
    return f"{what} from {reader.weights} if given, or else {learned}"


def _weights_differ(fitted: FittedModel) -> bool:
    """Only equal weights have equal arithmetic and geometric means."""
    tally = fitted.summary.tally
    if fitted.solution.effects is not None:  # The tally's logarithms count random intercepts too.
        tally = tally._replace(
            log_weight=tally.log_weight + fitted.solution.effects.log_determinant
        )
    means = log(tally.weight / tally.n), tally.log_weight / tally.n
    return fitted.noise.is_classical and not isclose(*means, abs_tol=1e-9)
