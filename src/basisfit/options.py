"""The choices that a user makes for a fit, checked once."""

from typing import Any, NamedTuple

from basisfit.checks import flag, positive_number


class Options(NamedTuple):
    intercept: bool = True
    penalty: Any = 0.0
    penalize_intercept: bool = False

    @staticmethod
    def checked(intercept: Any, penalty: Any, penalize_intercept: Any) -> "Options":
        if type(penalty) is not float or penalty:
            penalty = positive_number("penalty", penalty, or_zero=True)
        return Options(
            flag("intercept", intercept), penalty, flag("penalize_intercept", penalize_intercept)
        )
