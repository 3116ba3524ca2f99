"""`tl.laplace` of a JAX function, against exact answers."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.special import gammaln
from scipy import special

import tensorlap as tl

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")

SHARES, PRIOR = np.array([0.2, 0.3, 0.5]), np.array([3.0, 2.0, 2.0])


def dirichlet_errors(n):
    alpha = n * SHARES + PRIOR
    total, mean = alpha.sum(), alpha[:2] / alpha.sum()
    fit, plain = (
        tl.laplace(lambda p: (alpha - 1) @ jnp.log(jnp.append(p, 1 - p.sum())), [0.9, 0.05], corrections=k)
        for k in (None, 0)
    )
    integral_errors = np.cumsum(fit.terms) - special.gammaln(alpha).sum() + special.gammaln(total)
    assert fit.settling and abs(integral_errors[2]) <= fit.error
    errors = {f"{k} corrections": error for k, error in enumerate(integral_errors)}
    errors["mean"] = fit.mean - mean
    errors["covariance"] = fit.covariance - (np.diag(mean) - np.outer(mean, mean)) / (total + 1)
    errors["expect"] = (
        fit.expect(lambda p: jnp.log(p[0])) - special.digamma(alpha[0]) + special.digamma(total)
    )
    for name, each, estimate in [
        ("without c", plain, None),
        ("with c", fit, None),
        ("with c, asymptotic mode", fit, SHARES[:2]),
    ]:
        errors[name] = each.fully_exponential(lambda p: 1 / p[0], estimate=estimate) - (total - 1) / (
            alpha[0] - 1
        )
    return {name: np.abs(error).max() for name, error in errors.items()}


def test_errors_fall_at_their_rates():
    small, large = dirichlet_errors(400), dirichlet_errors(800)
    rates = {name: np.log2(small[name] / large[name]) for name in small}
    expected = {"0 corrections": 1, "1 corrections": 2, "without c": 2, "covariance": 4}
    assert rates == pytest.approx(dict.fromkeys(rates, 3) | expected, abs=0.15)


def test_a_function_agrees_with_the_closed_forms():
    random = np.random.default_rng(0)
    X, y = random.normal(size=(50, 4)) * [1e-6, 1, 1e6, 1], random.poisson(2, 50)
    written = tl.laplace(
        lambda b: jnp.sum(y * (X @ b) - jnp.exp(X @ b) - special.gammaln(y + 1)), np.zeros(4)
    )
    closed = tl.laplace(tl.glm(X, y, "poisson"))
    for name in ("terms", "mode", "mean", "covariance"):
        np.testing.assert_allclose(getattr(written, name), getattr(closed, name), rtol=1e-8)


def test_three_corrections_give_stirlings_series():
    fit = tl.laplace(lambda x: 10 * jnp.log(x) - x, 1000, corrections=3)
    assert fit.terms[1:] == pytest.approx([1 / 120, 0, -1 / 360_000], abs=1e-13)
    assert abs(fit.log_integral - special.gammaln(11)) <= fit.error < 1e-7


@pytest.fixture(scope="module")
def normal():
    return tl.laplace(lambda x: -(x[0] ** 2) / 2 - ((x[1] - 1e9) / 100) ** 2 / 2, [3, 0])


def test_a_normal_density_is_exact(normal):
    assert normal.settling and normal.error < 1e-7
    assert normal.log_integral == pytest.approx(np.log(200 * np.pi), abs=1e-12)
    np.testing.assert_allclose(normal.expect(lambda x: jnp.array([x[0] ** 4, x[1]])), [3, 1e9])
    assert normal.expect(lambda x: x[0] > 0.5) == pytest.approx(special.ndtr(-0.5), abs=5e-4)
    assert normal.expect(lambda x: x[0] ** 6) == pytest.approx(15, rel=2e-3)
    assert normal.fully_exponential(lambda x: jnp.exp(4 * x[0])) == pytest.approx(np.exp(8))


@pytest.mark.parametrize(
    ("method", "g", "cause"),
    [
        ("expect", lambda x: jnp.exp(x[0] ** 2 / 2), "infinite"),
        ("expect", lambda x: jnp.log(x[0] + 1), "not finite on"),
        ("fully_exponential", lambda x: x[0] - 1, "needs a positive `g`"),
        ("fully_exponential", lambda x: x[0] + 1, "not positive on"),
        ("fully_exponential", lambda x: 1 + (x[0] > 0.5), "not smooth"),
        ("fully_exponential", lambda x: jnp.exp(x[0] ** 2), "no mode"),
    ],
)
def test_a_mean_that_cannot_be_given_is_refused(normal, method, g, cause):
    with pytest.raises(tl.TensorlapError, match=cause):
        getattr(normal, method)(g)


@pytest.mark.parametrize(
    ("log_density", "start", "integral"),
    [
        (lambda x: jnp.where(x > -1, -(x**2) / 2, -jnp.inf), 0, np.sqrt(2 * np.pi) * special.ndtr(1)),
        (lambda x: jnp.logaddexp(-(x**2) / 2, -((x - 25) ** 2) / 2), 0, 2 * np.sqrt(2 * np.pi)),
        (
            lambda x: jax.nn.logsumexp(-((x - np.array([[5, 45], [45, 5]])) ** 2).sum(1) / 2),
            [0, 40],
            4 * np.pi,
        ),
    ],
    ids=["boundary", "second mode", "swapped labels"],
)
def test_what_derivatives_cannot_see_is_still_reported(log_density, start, integral):
    with pytest.warns(tl.SettlingWarning):
        fit = tl.laplace(log_density, start, corrections=2)
    assert max(map(abs, fit.terms[1:])) < 1e-9
    assert not fit.settling
    assert 0.1 < abs(fit.log_integral - np.log(integral)) <= fit.error < 2
    with pytest.warns(tl.SettlingWarning, match="mean"):
        assert fit.mean == pytest.approx(fit.mode)
    with warnings.catch_warnings(action="ignore", category=tl.SettlingWarning):
        default = tl.laplace(log_density, start)
    assert default.method == "quadrature" and not default.settling
    assert abs(default.log_integral - np.log(integral)) <= default.error < 2e-4


def test_an_infinite_variance_is_not_passed_off_as_finite():
    fit = tl.laplace(lambda x: -jnp.log1p(x**2), 100)
    assert abs(fit.log_integral - np.log(np.pi)) <= fit.error
    with pytest.warns(tl.SettlingWarning, match="covariance"):
        assert fit.covariance.item() == pytest.approx(0.5)


def test_rounding_noise_far_out_is_not_taken_for_mass():
    y = np.arange(11.0)

    def beta_binomial(log_a):
        a = jnp.exp(log_a)
        rows = gammaln(a + y) + gammaln(a + 10 - y) - gammaln(2 * a + 10) - 2 * gammaln(a) + gammaln(2 * a)
        return 3 * rows.sum() - log_a**2 / 200

    fit = tl.laplace(beta_binomial, 1)
    assert fit.settling and fit.error < 1e-3


@pytest.mark.parametrize(
    ("log_density", "start", "cause"),
    [
        (lambda x: jnp.log(x) - x, -1, "NaN at the start"),
        (lambda x: x[0] ** 2 - x[1] ** 2, [0, 0], "saddle or a minimum"),
        (lambda x: x @ x, [1, 2], "no mode.*sign"),
        (lambda x: -jax.nn.softplus(x), 0, "no mode.*improper"),
        (lambda x: -((x[0] + x[1] / 3) ** 2), [1, 2], "flat direction"),
        (lambda x: -(x**4), 1, "flat direction"),
        (lambda x: -jnp.log(x) / 2 - x, 1, "unbounded"),
        (lambda x: jnp.where(x > 0, -((x + 1) ** 2), -jnp.inf), 1, "boundary"),
        (lambda x: jnp.log(0.01 + jnp.exp(-(x**2))), 1, "improper: it has a local mode"),
        (lambda x: -(x**2) - jnp.abs(x) ** 3.5, 0, "order 4"),
        (lambda x: -(x**2), [1, 2], "one number"),
        (lambda x: -(x**2), None, "needs a `start`"),
        (tl.glm([1], [3], "poisson"), [0, 0], "1 parameters"),
    ],
)
def test_faults_are_named(log_density, start, cause):
    with pytest.raises(tl.TensorlapError, match=cause):
        tl.laplace(log_density, start)


@pytest.mark.parametrize("corrections", [-1, 1.5, True, "2", 6])
def test_corrections_must_be_a_small_count(corrections):
    with pytest.raises(tl.TensorlapError, match="`corrections` is a whole number"):
        tl.laplace(tl.glm([1], [3], "poisson"), corrections=corrections)
