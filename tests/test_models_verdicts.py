"""`error`, `settling` and the fallbacks, where lines through the mode mislead. Each truth is exact."""

import warnings

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import linalg, sparse, special, stats

import tensorlap as tl
from tensorlap.models import progress
from tensorlap.models.sampling import pareto_shape

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")


@pytest.mark.parametrize("seed", range(6))
def test_error_covers_saturated_designs(seed):
    random = np.random.default_rng(seed)
    X = linalg.hadamard(32) if seed == 0 else random.normal(size=(5 * seed, 5 * seed))
    y = np.full(32, 10) if seed == 0 else random.integers(3, 20, len(X))
    fit = tl.laplace(tl.glm(X, y, "negative_binomial", size=2))
    miss = abs(fit.log_integral + np.log(y).sum() + np.linalg.slogdet(X)[1])
    assert miss <= fit.error < 20 * miss


def walled(x, normal, distance):
    return jnp.where(x @ normal < distance, -x @ x / 2, -jnp.inf)


@pytest.mark.parametrize("distance", [1.5, 3, 4.5])
def test_a_boundary_that_no_axis_meets(distance):
    fit = tl.laplace(walled, np.zeros(30), args=(np.full(30, 30**-0.5), distance))
    assert abs(fit.log_integral - 15 * np.log(2 * np.pi) - stats.norm.logcdf(distance)) <= fit.error < 0.01
    if distance < 2:
        assert fit.method == "sampling"
        assert fit.mean.sum() / 30**0.5 == pytest.approx(stats.truncnorm.mean(-np.inf, distance), abs=0.01)


def test_a_mean_that_builds_up_over_many_parameters_is_not_left_to_the_series():
    fit = tl.laplace(lambda x: -x @ x / 2, np.ones(20))
    assert fit.expect(lambda x: jnp.exp(-x @ x / 10)) == pytest.approx(1.2**-10, rel=2e-3)
    assert fit.expect(lambda x: x @ x) == pytest.approx(20)


@pytest.mark.parametrize("as_function", [False, True])
def test_uncentred_columns_change_nothing(as_function):
    y = np.array([3, 2, 4, 3, 5, 4, 6, 5, 7, 6, 8, 7, 6, 8, 7, 6, 7, 5, 6, 4, 5])
    X = np.vander(np.arange(2000.0, 2021), 4)
    written = (lambda b: jnp.sum(y * (X @ b) - jnp.exp(X @ b) - special.gammaln(y + 1)), np.zeros(4))
    fit = tl.laplace(*written) if as_function else tl.laplace(tl.glm(X, y, "poisson"))
    centred = tl.laplace(tl.glm(np.vander(np.arange(-10.0, 11), 4), y, "poisson"))
    assert fit.terms == pytest.approx(centred.terms, abs=1e-6)


def test_a_singular_gram_matrix_is_still_flat():
    for seed in range(6):
        X = np.random.default_rng(seed).normal(size=(2, 3))
        with pytest.raises(tl.TensorlapError, match=r"flat direction|no mode"):
            tl.laplace(lambda b, A: -b @ A @ b, np.ones(3), args=(X.T @ X,))


@pytest.mark.parametrize("precision", [1e-4, 1e-10, 1e-16])
def test_a_vague_prior_is_proper(precision):
    fit = tl.laplace(tl.glm(np.ones((7, 1)), np.zeros(7), prior_precision=precision))
    # The likelihood is the survival function of the least of seven logistic variables.
    x, step = np.linspace(-60, 20, 8001, retstep=True)
    truth = np.log(
        step * np.sum(7 * special.expit(x) * special.expit(-x) ** 7 * special.ndtr(x * precision**0.5))
    )
    assert abs(fit.log_integral - truth) <= fit.error < 1e-3
    assert fit.sd[0] * precision**0.5 == pytest.approx(np.sqrt(1 - 2 / np.pi), rel=0.02)


def test_a_light_but_distant_mode_shows_in_settling():
    with pytest.warns(tl.SettlingWarning, match="another mode"):
        fit = tl.laplace(lambda x: jnp.logaddexp(-((x - 20) ** 2) / 2, -((x + 20) ** 2) / 2 - 8), 19.0)
    assert not fit.settling
    assert fit.mean[0] == pytest.approx(20 * np.tanh(4), abs=1e-6)


def test_moments_and_means_follow_the_quadrature():
    fit = tl.laplace(lambda x: jnp.sum(0.15 * x - jnp.exp(x)), np.zeros(2))
    assert fit.method == "quadrature"
    assert abs(fit.log_integral - 2 * special.gammaln(0.15)) <= fit.error < 1e-6
    assert fit.mean == pytest.approx(special.digamma(0.15), rel=1e-6)
    assert fit.sd == pytest.approx(special.polygamma(1, 0.15) ** 0.5, rel=1e-6)
    assert fit.expect(lambda x: jnp.exp(x[0])) == pytest.approx(0.15, rel=2e-3)
    assert fit.marginal(0).interval(0.95) == pytest.approx(stats.loggamma(0.15).interval(0.95), abs=0.02)


def test_sampling_is_seeded_and_covered():
    A = np.random.default_rng(0).normal(size=(6, 6))
    fits = [tl.laplace(lambda x: jnp.sum(0.15 * A @ x - jnp.exp(A @ x)), np.zeros(6)) for _ in range(2)]
    truth = 6 * special.gammaln(0.15) - np.linalg.slogdet(A)[1]
    assert fits[0].method == "sampling" and fits[0].log_integral == fits[1].log_integral
    assert abs(fits[0].log_integral - truth) <= fits[0].error < abs(fits[0].terms[0] - truth) / 20
    np.testing.assert_allclose(A @ fits[0].mean, special.digamma(0.15), rtol=0.02)


def test_plain_laplace_is_the_last_resort():
    def funnel(x):
        return (
            -(x[0] ** 2) / 50 - jnp.sum(x[1:] ** 2 * jnp.exp(-x[0]) + x[0]) / 2 - 1e-3 * jnp.sum(x[1:] ** 4)
        )

    with pytest.warns(tl.SettlingWarning, match="sampling failed"):
        fit = tl.laplace(lambda x: funnel(x) - 0.3 * jnp.sum(jnp.log1p(x[1:] ** 2)), np.zeros(8))
    assert fit.method == "laplace" and fit.log_integral == fit.terms[0]


@pytest.mark.parametrize("shape", [0.2, 0.9])
def test_the_pareto_diagnostic(shape):
    assert pareto_shape(stats.genpareto(shape).rvs(10**5, random_state=0)) == pytest.approx(shape, abs=0.15)


def test_a_huge_covariance_is_refused_and_sd_is_not():
    fit = tl.laplace(tl.glm(sparse.eye_array(20_000), np.full(20_000, 30), "poisson"), corrections=0)
    with pytest.raises(tl.TensorlapError, match="`sd`"):
        _ = fit.covariance
    assert fit.sd == pytest.approx(30**-0.5)


def test_progress_shows_only_on_a_terminal(monkeypatch, capsys):
    monkeypatch.setattr(progress, "_PATIENCE", 0)
    assert list(progress.steps("ab", "draws")) == ["a", "b"] and not capsys.readouterr().err
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    assert list(progress.steps("ab", "draws")) == ["a", "b"] and "draws, 0 of 2" in capsys.readouterr().err


def spherical(x, power):
    return -power * jnp.log1p(x @ x / 3)


@pytest.mark.parametrize("d", [2, 10])
def test_a_tail_must_fall_faster_than_the_sphere_grows(d):
    with pytest.raises(tl.TensorlapError, match="improper"):
        tl.laplace(spherical, np.full(d, 0.1), args=(d / 2,))
    fit = tl.laplace(spherical, np.full(d, 0.1), args=((d + 3) / 2,))
    truth = d / 2 * np.log(3 * np.pi) + special.gammaln(1.5) - special.gammaln((d + 3) / 2)
    assert abs(fit.log_integral - truth) <= fit.error < 0.1


def test_a_wide_component_with_the_same_centre():
    with warnings.catch_warnings(action="ignore", category=tl.SettlingWarning):
        fit = tl.laplace(lambda x: jnp.logaddexp(-x @ x / 2, -x @ x / 2e4 + np.log(1e-8)), np.ones(4))
    assert not fit.settling and abs(fit.log_integral - np.log(8 * np.pi**2)) <= fit.error


def test_error_covers_a_funnel_whose_mass_is_all_far_out():
    def funnel(u):
        return -2 * u[0] ** 2 - jnp.sum(u[1:] ** 2 * jnp.exp(-u[0]) + u[0]) / 2

    with warnings.catch_warnings(action="ignore", category=tl.SettlingWarning):
        fit = tl.laplace(funnel, np.zeros(40))
    assert abs(fit.log_integral - 20 * np.log(2 * np.pi) + np.log(2)) <= fit.error < np.inf
