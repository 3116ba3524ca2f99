"""Derivatives beside a removable singularity, against power series and against forms that do not cancel."""

from math import factorial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.polynomial import Polynomial
from scipy import special, stats

import tensorlap as tl

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")

K = np.arange(40)
EXPREL = Polynomial(1 / special.factorial(K + 1))
COSINE = Polynomial(np.cos(K * np.pi / 2).round() / special.factorial(K + 2))
LOG = Polynomial((-1.0) ** K / (K + 1))


def exprel(x):
    """expm1(x) / x for small x, with nothing to cancel."""
    return sum(c * x**k for k, c in enumerate(EXPREL.coef[:14]))


@pytest.mark.parametrize(
    ("function", "series", "centre"),
    [
        (lambda x: (jnp.exp(x) - 1) / x, EXPREL, 0),
        (lambda x: (1 - jnp.cos(x)) / x**2, COSINE, 0),
        (lambda x: jnp.log(1 + x) / x, LOG, 0),
        (lambda x: jnp.expm1(x - 1) / (x - 1), EXPREL, 1),
    ],
)
def test_derivatives_are_right_however_close_the_singularity(function, series, centre):
    for distance in (3e-16, -1e-11, 1e-8, 1e-5, -1e-3, 0.03):
        h = tl.derivatives(function, centre + distance)
        for order in (0, 1, 2, 5):
            assert h[order].item() == pytest.approx(series.deriv(order)(distance), rel=1e-5, abs=1e-8)


def test_a_narrow_factor_is_not_stepped_over():
    """Far along y the rounding vanishes too, but so does the term that it belongs to."""
    h = tl.derivatives(
        lambda p: jnp.expm1(p[1]) / p[1] * jnp.exp(-((1e4 * p[0]) ** 2)) + p[1] ** 4, [0, 1e-7]
    )
    assert h[4][1, 1, 1, 1] == pytest.approx(24 + 1 / 5, rel=1e-7)
    assert h[4][0, 0, 1, 1] == pytest.approx(-2e8 / 3, rel=1e-6)


def test_a_real_pole_is_kept_and_a_hopeless_case_is_refused():
    assert tl.derivatives(lambda x: 1 / x, 1e-9)[4].item() == pytest.approx(factorial(4) * 1e45)
    walled = tl.derivatives(lambda x: jnp.where(abs(x) < 1e-4, jnp.expm1(x) / x, jnp.nan), 1e-6)
    with pytest.raises(tl.TensorlapError, match="order 4 of `fn` loses its digits"):
        walled[4]


@pytest.mark.parametrize(("tilt", "corrections"), [(0, 0), (1e-8, None), (1e-5, 0), (1e-3, None)])
def test_box_cox_with_a_power_near_zero(tilt, corrections):
    logs = 0.6 * stats.norm.ppf((np.arange(30) + 0.5) / 30)
    logs = logs + tilt * logs**2

    def model(p, logs, transform):
        z = (transform(p[0], logs) - p[1]) * jnp.exp(-p[2])
        return jnp.sum(p[0] * logs - p[2] - z**2 / 2) - 2 * p[0] ** 2

    written, exact = (
        tl.laplace(model, [0.3, 0, 0], args=(logs, transform), corrections=corrections)
        for transform in (
            lambda power, x: (jnp.exp(power * x) - 1) / power,
            lambda power, x: x * exprel(power * x),
        )
    )
    assert written.method == exact.method == ("laplace" if corrections == 0 else "series")
    np.testing.assert_allclose(written.terms, exact.terms, atol=1e-5)
    np.testing.assert_allclose(written.covariance, exact.covariance, atol=1e-6)


def test_a_short_program_and_a_function_of_it():
    fit = tl.laplace(lambda x: 5 * jnp.log(jnp.sin(x) / x) - (x - 1e-5) ** 2, 0.3)
    exact = tl.laplace(lambda x: -5 * (x**2 / 6 + x**4 / 180 + x**6 / 2835 + x**8 / 37800) - x**2, 0.3)
    np.testing.assert_allclose(fit.terms, exact.terms, atol=1e-7)
    logs = tl.laplace(lambda x: 2.5 * (jnp.log(jnp.sin(x) ** 2) - jnp.log(x**2)) - (x - 1e-5) ** 2, 0.3)
    np.testing.assert_allclose(logs.terms, exact.terms, atol=1e-5)
    normal = tl.laplace(lambda x: -8 * (x - 1e-6) ** 2, 0.0)
    assert normal.expect(lambda x: jnp.expm1(x) / x) == pytest.approx(normal.expect(exprel), abs=1e-8)


def test_rows_of_a_written_family():
    """The continuous Bernoulli, with predictors that come arbitrarily near 0."""
    x = np.append(np.geomspace(1e-7, 1, 12), -np.geomspace(1e-6, 1, 12))
    y = 0.5 + np.sign(x) / 20
    written, exact = (
        tl.laplace(tl.glm(x, y, lambda eta, y, f=f: y * eta - jnp.log(f(eta)), prior_precision=4), 1.0)
        for f in (lambda eta: jnp.expm1(eta) / eta, exprel)
    )
    np.testing.assert_allclose(written.terms, exact.terms, atol=1e-9)


@pytest.mark.parametrize("slope", [1e-9, 1e-3])
def test_cumulants_of_a_gompertz_law_near_the_exponential(slope):
    def law(integrated):
        def f(theta, y):
            return jnp.log(theta[0]) + theta[1] * y - theta[0] * integrated(theta[1], y)

        return tl.cumulants(f, [1.0, slope], interval=(0, np.inf))

    written = law(lambda b, y: (jnp.exp(b * y) - 1) / b)
    exact = law(lambda b, y: y * exprel(b * y))
    for key in [(2,), (1, 1), (3,), (2, 1), (4,), (2, 2)]:
        np.testing.assert_allclose(written[key], exact[key], rtol=1e-5, atol=1e-7)


def test_a_loop_hides_no_cancellation():
    def summed(x):
        return jax.lax.scan(lambda total, c: (total + jnp.expm1(c * x) / x, None), 0.0, np.ones(2))[0]

    assert tl.derivatives(summed, 1e-5)[3].item() == pytest.approx(2 * EXPREL.deriv(3)(1e-5), rel=1e-6)
