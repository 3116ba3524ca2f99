"""Moments that do not exist, and mass that lies far from the mode."""

import warnings

import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.special import gammaln
from scipy import special, stats

import tensorlap as tl

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")


def normal(*centre):
    return tl.laplace(
        lambda x, m: -jnp.sum((x - m) ** 2) / 2, np.array(centre), args=(np.array(centre, float),)
    )


def moments(marginal):
    return int(np.isfinite([marginal.mean(), marginal.std()]).sum())


def ratio(x):
    return x[0] / x[-1]


@pytest.mark.parametrize(("top", "bottom"), [(3, 2), (0, 4), (10, 4), (-30, 7.5)])
def test_a_ratio_has_quantiles_but_no_mean(top, bottom):
    fit = normal(top, bottom)
    marginal = fit.marginal(ratio)
    assert moments(marginal) == 0
    if bottom > 3:  # Then Fieller's pivot is exact enough.
        limits = np.array(marginal.interval())
        assert (limits * bottom - top) / np.hypot(1, limits) == pytest.approx([-1.96, 1.96], abs=0.01)
    for method in (fit.expect, fit.fully_exponential):
        with pytest.raises(tl.TensorlapError, match="has a pole"):
            method(ratio)


def test_a_pole_is_found_in_many_dimensions_and_in_a_regression():
    with pytest.raises(tl.TensorlapError, match="has a pole"):
        normal(*[1] * 11, 5).expect(ratio)
    dose = tl.glm(np.column_stack([np.ones(4), [0, 1, 2, 3]]), [1, 3, 6, 9], trials=10)
    assert moments(tl.laplace(dose).marginal(ratio)) == 0
    with pytest.warns(tl.SettlingWarning, match="pole"):
        tl.laplace(dose, corrections=1).expect(ratio)


def test_a_pole_that_only_a_larger_variance_reaches():
    def model(p, y):
        return -jnp.sum(p[1] + (y - p[0]) ** 2 / 2 * jnp.exp(-2 * p[1]))

    fit = tl.laplace(model, [0, 0], args=(5 + np.linspace(-1, 1, 12),))
    assert moments(fit.marginal(lambda p: 1 / p[0])) == 0


def test_a_pole_that_no_draw_could_ever_meet_is_left_out():
    fit, exact = normal(3, 20), 3 / 20 * (1 + 1 / 20**2 + 3 / 20**4)
    assert [fit.expect(ratio), fit.marginal(ratio).mean()] == pytest.approx([exact] * 2, rel=1e-4)


@pytest.mark.parametrize(
    ("g", "finite"),
    [
        (lambda x: jnp.tan(x[0] / 4), 0),
        (lambda x: 1 / (x @ x), 0),
        (lambda x: x[0] + 1 / (x[1] + 2), 0),
        (lambda x: x[0] + 1e-3 / (x[1] * x[1]), 0),
        (lambda x: jnp.linalg.solve(jnp.diag(x + 3), x)[1], 0),
        (lambda x: 1 / jnp.sqrt(x @ x), 1),
        (lambda x: jnp.abs(x[1]) ** -0.6, 1),
        (lambda x: jnp.sin(x[1]) / x[1], 2),
        (lambda x: jnp.exp(0.3 * (x[0] - 1) ** 2), 1),
        (lambda x: jnp.log(jnp.abs(x[1])), 2),
        (lambda x: x[0] / (1 + x[1] ** 2), 2),
        (lambda x: jnp.exp(x[0] + x[1]), 2),
        (lambda x: 1.0 * (x[0] > 0), 2),
    ],
)
def test_each_kind_of_tail(g, finite):
    found = moments(normal(1, 3).marginal(g))
    assert found == finite or (found, finite) == (0, 1)  # Such a mean is owed to very rare values.


@pytest.mark.parametrize(("shape", "finite"), [(1.8, 1), (2, 1), (5, 2)])
def test_a_pole_on_the_boundary(shape, finite):
    marginal = tl.laplace(lambda x, a: (a - 1) * jnp.log(x) - x, 1.0, args=(shape,)).marginal(lambda x: 1 / x)
    assert moments(marginal) == finite and marginal.mean() == pytest.approx(1 / (shape - 1), rel=0.02)


@pytest.mark.parametrize(("size", "finite"), [(2, 0), (3, 1), (5, 2)])
def test_the_mean_of_a_tiny_normal_sample(size, finite):
    def model(p, y):
        return -jnp.sum(p[1] + (y - p[0]) ** 2 / 2 * jnp.exp(-2 * p[1]))

    fit = tl.laplace(model, [0, 0], args=(np.arange(size) ** 1.5,))
    assert np.isfinite(fit.summary()["0"][:2]).sum() == finite
    with pytest.raises((tl.TensorlapError, tl.SettlingWarning), match="mean"):
        fit.expect(lambda p: jnp.exp(p[0]))


# ---- Plateaus


def levelling(x, depth, precision):
    """Past x[1] = 0 the density stops falling, and there the other parameters have moved."""
    level = jnp.tanh(jnp.exp(x[1]) / 3)
    rest = jnp.delete(x, 1) - 4 * level
    return -depth * (level - 0.3) ** 2 - rest @ rest / 2 - jnp.exp(-x[1]) - precision * x[1] ** 2 / 2


@pytest.mark.parametrize("d", [2, 3, 6])
def test_a_plateau_off_the_lines(d):
    with pytest.raises(tl.TensorlapError, match="improper"):
        tl.laplace(levelling, np.zeros(d), args=(60, 0))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", tl.SettlingWarning)
        fit = tl.laplace(levelling, np.zeros(d), args=(20, 1e-8))
    u, step = np.linspace(-3, 12.5, 20_000, retstep=True)
    x = np.sinh(u)
    logs = -20 * (np.tanh(np.exp(np.minimum(x, 9)) / 3) - 0.3) ** 2 - np.exp(-x) - 1e-8 * x**2 / 2
    truth = special.logsumexp(logs, b=step * np.cosh(u)) + (d - 1) / 2 * np.log(2 * np.pi)
    assert not fit.settling and abs(fit.log_integral - truth) <= min(fit.error, 0.05)


def test_degrees_of_freedom_with_a_flat_prior():
    y = stats.t.ppf((np.arange(150) + 0.5) / 150, 3)

    def model(p):
        nu, z = jnp.exp(jnp.minimum(p[1], 12)), (y - p[0]) * jnp.exp(-p[2])
        constant = gammaln((nu + 1) / 2) - gammaln(nu / 2) - p[1].clip(None, 12) / 2 - p[2]
        return jnp.sum(constant - (nu + 1) / 2 * jnp.log1p(z**2 / nu))

    with pytest.raises(tl.TensorlapError, match="improper"):
        tl.laplace(model, [0, 1, 0])


def test_a_funnel_whose_series_ends_is_not_taken_for_a_heavy_tail():
    def funnel(x):
        return -(x[0] ** 2) / 2 - jnp.sum(x[1:] ** 2 * jnp.exp(-x[0]) + x[0]) / 2

    fit = tl.laplace(funnel, np.zeros(24))
    assert fit.method == "series" and fit.log_integral == pytest.approx(12 * np.log(2 * np.pi), abs=1e-4)
    assert fit.marginal(0).interval() == pytest.approx([-1.96, 1.96], abs=0.01)


def test_odds_whose_probability_rounds_to_one():
    def odds(x):
        p = jnp.minimum(1 / (1 + jnp.exp(-x)), 1 - 2.0**-52)
        return p / (1 - p)

    for failures, finite in [(0.5, 0), (1, 0), (2, 1), (3.5, 2)]:
        fit = tl.laplace(lambda x, b: 20 * x - (20 + b) * jnp.logaddexp(0, x), 0.0, args=(failures,))
        assert moments(fit.marginal(odds)) == finite
    slight = tl.laplace(lambda x: jnp.logaddexp(-(x**2) / 2, -jnp.sqrt(1 + x**2) - 7), 0.1)
    assert moments(slight.marginal(jnp.exp)) == 0


@pytest.mark.parametrize("size", [5, 8])
def test_a_mean_that_the_series_cannot_follow_comes_from_the_marginal(size):
    y = np.arange(size) ** 1.5
    fit = tl.laplace(
        lambda p, y: -jnp.sum(p[1] + (y - p[0]) ** 2 / 2 * jnp.exp(-2 * p[1])), [0, 0], args=(y,)
    )
    assert fit.expect(lambda p: jnp.exp(2 * p[1])) == pytest.approx(size * y.var() / (size - 3), rel=1e-3)


@pytest.mark.parametrize("groups", [3, 40])
def test_a_robust_regression_has_a_mode_at_its_outliers(groups):
    def rows(eta, y):
        return jnp.logaddexp(-(((y - eta) / 0.3) ** 2) / 2, -8)

    y = np.random.default_rng(0).normal(0, 0.3, (groups, 12))
    y[1, :6] += 30
    with pytest.warns(tl.SettlingWarning, match="another mode"):
        fit = tl.laplace(tl.glm(np.repeat(np.eye(groups), 12, axis=0), y.ravel(), rows, prior_precision=1e-3))
    u, step = np.linspace(-10, 40, 2001, retstep=True)
    logs = np.logaddexp(-(((y[..., None] - u) / 0.3) ** 2) / 2, -8).sum(axis=1)
    logs += stats.norm.logpdf(u, 0, np.sqrt(1000))
    assert fit.log_integral == pytest.approx(special.logsumexp(logs, 1, step).sum(), abs=1e-5)
    assert fit.mean[1] == pytest.approx(special.softmax(logs[1]) @ u, abs=1e-4)


def test_sampling_follows_a_bent_tail():
    def banana(x):
        return -(x[0] ** 2 + (x[1] - 2 * x[0] ** 2) ** 2 + x[2:] @ x[2:]) / 2

    fit = tl.laplace(banana, np.ones(4))
    assert fit.marginal(1).method == "sampling"
    assert fit.sd == pytest.approx([1, 3, 1, 1], rel=0.02)
