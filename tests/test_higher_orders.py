"""The terms beyond the paper, against exact polynomial arithmetic and published sequences."""

from fractions import Fraction
from functools import reduce
from random import Random

import numpy as np
import pytest
from oracles import laplace_series, multiply, random_function, series_log
from oracles_ratio import fully_exponential_error, posterior_series, taylor

import tensorlap as tl

# Any n will do: the gradient is scaled by it, and the terms must come out free of it.
N = Fraction(7)


def with_small_gradient(h, order):
    return {**h, 1: h[1] / N**order}


def terms(file, name, orders, **inputs):
    return list(tl.load(file).compile(*(f"{name}{k}" for k in range(1, orders + 1)))(**inputs))


def test_four_orders_about_the_exact_mode():
    h = random_function(Random(1), 2, range(2, 11))
    series = laplace_series(h, 4)
    assert terms("exact_mode", "ratio", 4, h=h) == series[1:]
    assert terms("exact_mode", "log", 4, h=h) == series_log(series)[1:]


def test_one_dimension_gives_stirlings_series():
    """Where every derivative past the first is 1, so is every term but for its coefficient."""
    formulas = tl.load("exact_mode")

    def series(name):
        return [sum(term.coefficient for term in formulas.expand(f"{name}{k}")) for k in range(1, 5)]

    ratios = [Fraction(1, 12), Fraction(1, 288), Fraction(-139, 51840), Fraction(-571, 2488320)]
    assert series("ratio") == ratios  # OEIS A001163, A001164
    assert series("log") == [Fraction(1, 12), 0, Fraction(-1, 360), 0]


def test_the_log_series_has_one_term_for_each_connected_multigraph():
    formulas = tl.load("exact_mode")
    assert [len(formulas.expand(f"log{k}")) for k in range(1, 5)] == [3, 15, 111, 1076]  # OEIS A360864


@pytest.mark.parametrize("order", [1, 2])
def test_terms_about_an_asymptotic_mode(order):
    h = random_function(Random(2), 2, range(1, 9))
    series = laplace_series(h, 3, gradient_order=order)
    assert series != laplace_series(h, 3)
    inputs = {"h": with_small_gradient(h, order), "n": N}
    assert terms(f"asymptotic_mode{order}", "ratio", 3, **inputs) == series[1:]
    assert terms(f"asymptotic_mode{order}", "log", 3, **inputs) == series_log(series)[1:]


@pytest.mark.parametrize("d", [1, 2, 3])
def test_the_constant_of_theorem_6(d):
    random = Random(10 + d)
    h, G = random_function(random, d, range(1, 7)), random_function(random, d, range(1, 5))
    assert h[1].any() and G[1].any()
    c = tl.load("fully_exponential").compile("c")(h=with_small_gradient(h, 2), G=G, n=N)
    assert fully_exponential_error(h, G, 2) == [0, 0, c]


def test_the_next_term_of_theorem_6():
    random = Random(3)
    h, G = random_function(random, 2, range(1, 9)), random_function(random, 2, range(1, 7))
    assert h[1].all() and G[1].all()
    c, c3 = tl.load("theorem6_next_term").compile("c", "c3")(h=with_small_gradient(h, 2), G=G, n=N)
    # Up to n^-3, a series that starts at n^-2 is the log of one plus itself.
    assert fully_exponential_error(h, G, 3) == [0, 0, c, c3]


def test_the_next_term_of_theorem_6_needs_more_than_a1_and_a2():
    claim = "(1 + a1star/n + a2star/n^2) / (1 + a1/n + a2/n^2) == 1 + c/n^2 + c3/n^3 + O(n^-4)"
    assert tl.load("theorem6_next_term").check(claim)[0].status == "fails"


def posterior_moment(h, orders, *indices):
    def weight(point, degree):
        return reduce(lambda a, b: multiply(a, b, degree), [point[i] for i in indices])

    return np.array(posterior_series(h, orders, weight))


def test_posterior_mean_and_covariance():
    h = random_function(Random(4), 2, range(2, 9))
    mean = np.array([posterior_moment(h, 3, i) for i in range(2)])
    assert np.array_equal(terms("posterior", "mean", 2, h=h), mean.T[1:3])

    covariances = np.array(terms("posterior", "covariance", 3, h=h))
    for i, j in [(0, 0), (0, 1), (1, 1)]:
        expected = posterior_moment(h, 3, i, j) - np.convolve(mean[i], mean[j])[:4]
        assert list(covariances[:, i, j]) == list(covariances[:, j, i]) == list(expected[1:])


@pytest.mark.parametrize("d", [1, 2, 3])
def test_posterior_mean_of_a_function(d):
    random = Random(20 + d)
    h, g = random_function(random, d, range(2, 7)), random_function(random, d, range(1, 5))
    series = posterior_series(h, 2, lambda point, degree: taylor(g, point, degree))
    assert terms("posterior", "expect", 2, h=h, g=g) == series[1:]
