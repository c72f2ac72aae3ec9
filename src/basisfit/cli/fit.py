"""`basisfit fit`."""

import json
from typing import Any

import click
import numpy as np

from basisfit.api.tables import lm
from basisfit.checks import AUTO
from basisfit.options import KFold
from basisfit.result.fit import Fit

_REPORTED = (
    *("formula", "targets", "names", "coef", "stderr", "tvalues", "pvalues", "sigma", "rss", "r2"),
    *(
        "r2_adjusted",
        "n",
        "n_dropped",
        "rank",
        "edf",
        "dof",
        "penalty",
        "log_likelihood",
        "aic",
        "bic",
    ),
)


def _penalty(text: str) -> Any:
    if text == AUTO:
        return text
    numbers = list(map(float, text.split(",")))
    return numbers if len(numbers) > 1 else numbers[0]


def _criterion(text: str) -> Any:
    return KFold(int(text)) if text.isdecimal() else text


@click.command()
@click.argument("data")
@click.argument("formula")
@click.option(
    "--penalty",
    type=_penalty,
    default="0",
    metavar="X",
    help="A ridge penalty, several with commas to choose from, or auto.",
)
@click.option(
    "--criterion",
    type=_criterion,
    default="evidence",
    metavar="NAME",
    help="For auto: evidence, gcv, loo, aic, bic, or a number of folds.",
)
@click.option("--weights", metavar="COL", help="The column of relative weights.")
@click.option("--y-std", metavar="COL", help="The column of known standard deviations.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object, at full precision.")
def fit(data: str, formula: str, as_json: bool, **options: Any) -> None:
    """Fit FORMULA, such as "y ~ poly(x, 3)", to the file DATA."""
    result = lm(formula, data, **options)
    click.echo(json.dumps(_as_object(result), allow_nan=False) if as_json else result)


def _as_object(result: Fit) -> dict[str, Any]:
    return {name: _plain(getattr(result, name)) for name in _REPORTED}


def _plain(value: Any) -> Any:
    """JSON has no NaN or infinity, so they become null."""
    array = np.asarray(value)
    return np.where(np.isfinite(array), array, None).tolist() if array.dtype.kind == "f" else value  # type: ignore[call-overload]
