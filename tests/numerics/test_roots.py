import numpy as np
import pytest

from basisfit.numerics.roots import minima, roots


def solved(function, targets, low, high):
    calls = []

    def gap(x, which):
        calls.append(len(x))
        return function(x) - targets[which]

    ends = np.array([np.broadcast_to(end, len(targets)) for end in (low, high)], float)
    with np.errstate(all="ignore"):
        return roots(gap, ends, function(ends) - targets), len(calls)


@pytest.mark.parametrize(
    ("function", "low", "high"),
    [
        (np.exp, -30, 30),
        (np.log, 1e-15, 1),
        (lambda x: x**3, 4, 0.001),
        (lambda x: -1 / x, 0, 5),
        (lambda x: np.maximum(x, 1000 * x - 999), 0.1, 2),
    ],
)
def test_roots_have_every_digit_in_wide_brackets(function, low, high):
    share = np.random.default_rng(0).uniform(0.01, 1, 200) ** 4
    wanted = low + (high - low) * share
    found, _ = solved(function, function(wanted), low, high)
    np.testing.assert_allclose(found, wanted, rtol=2e-13, atol=1e-14)


def test_a_narrow_bracket_takes_two_evaluations():
    wanted = np.random.default_rng(1).uniform(1, 2, 100)
    found, calls = solved(np.exp, np.exp(wanted), wanted - 1e-4, wanted + 1.7e-4)
    np.testing.assert_allclose(found, wanted, rtol=1e-15)
    assert calls == 2


def test_a_jump_is_found_and_a_bracket_without_a_root_gives_its_nearer_end():
    found, _ = solved(lambda x: x + 10 * (x > 0.3), np.array([5.0, -1.0, 12.0, 0.0]), 0, 1)
    np.testing.assert_allclose(found, [0.3, 0, 1, 0], rtol=1e-14)


def test_minima():
    centres = np.array([0.123, 5.0, -7.7])
    found = minima(lambda x: (x - centres[:, None]) ** 2, centres - 0.3, centres + 0.6)
    np.testing.assert_allclose(found, centres, atol=1e-6)
