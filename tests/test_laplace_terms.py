"""The paper's terms against the integrand expanded by plain polynomial arithmetic."""

from fractions import Fraction
from random import Random

import numpy as np
import pytest
from oracles import floats, laplace_series, random_function

import tensorlap as tl

PAPER = tl.load("laplace")
N = 7


@pytest.mark.parametrize("d", [1, 2, 3])
@pytest.mark.parametrize(("names", "gradient_order"), [(("a1", "a2"), 2), (("lambda1", "lambda2"), 1)])
def test_terms_agree_with_the_oracle(d, names, gradient_order):
    h = random_function(Random(d), d, range(1, 7))
    expected = laplace_series(h, 2, gradient_order)[1:]
    h[1] = h[1] / N**gradient_order
    terms = PAPER.compile(*names)
    exact = terms(h=h, n=N)
    assert list(exact) == expected
    assert all(type(value) is Fraction for value in exact)
    np.testing.assert_allclose(terms(h=floats(h), n=N), np.array(expected, float), rtol=1e-11)
    single = terms(h=floats(h, np.float32), n=N)
    assert single[1].dtype == np.float32
    np.testing.assert_allclose(single, np.array(expected, float), rtol=2e-3)


def test_stirling():
    h = {k: np.full((1,) * k, Fraction(k > 1)) for k in range(1, 7)}
    assert PAPER.compile("a1", "a2")(h=h, n=1) == (Fraction(1, 12), Fraction(1, 288))


@pytest.mark.parametrize("units", [(1e-6, 1e-6, 1e-6), (1e5, 1e5, 1e5), (1e-6, 1, 1e5)])
@pytest.mark.parametrize("batch", [(), (40,)])
def test_units_change_nothing(units, batch):
    def rescaled(function, scales):
        for order, array in function.items():
            for axis in range(order):
                array = array * np.reshape(scales, (-1,) + (1,) * axis)
            yield order, np.broadcast_to(array, batch + array.shape)

    h, G = (floats(random_function(Random(seed), 3, range(1, 7))) for seed in (1, 2))
    terms = tl.load("fully_exponential").compile("a1", "a2", "lambda1", "lambda2", "c")
    before, after = (terms(h=dict(rescaled(h, s)), G=dict(rescaled(G, s)), n=N) for s in ((1, 1, 1), units))
    np.testing.assert_allclose(after, before, rtol=1e-10)


def test_what_a_formula_needs():
    assert PAPER.compile("a1").inputs == {"h": (2, 3, 4)}
    assert PAPER.compile("a1", "a2").inputs == {"h": (1, 2, 3, 4, 5, 6), "n": None}
    assert sorted(term.coefficient for term in PAPER.expand("a1")) == [
        Fraction(-1, 8),
        Fraction(1, 12),
        Fraction(1, 8),
    ]
