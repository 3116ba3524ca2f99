"""Marginals, NumPyro models and written families, against conjugate posteriors and closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import sparse, special, stats

import tensorlap as tl

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")

RANDOM = np.random.default_rng(0)
Y, COUNTS = RANDOM.normal(3, 2, 12), np.array([2.0, 4, 6])
SQUARES = ((Y - Y.mean()) ** 2).sum()


def assert_matches(marginal, exact, tolerance=0.01):
    for level in (0.95, 0.99):
        np.testing.assert_allclose(
            marginal.interval(level), exact.interval(level), atol=tolerance * exact.std()
        )
    x = exact.ppf([0.1, 0.5, 0.8])
    np.testing.assert_allclose(marginal.cdf(x), [0.1, 0.5, 0.8], atol=tolerance / 3)
    np.testing.assert_allclose(marginal.pdf(x), exact.pdf(x), rtol=3 * tolerance)
    np.testing.assert_allclose(
        [marginal.mean(), marginal.std()], [exact.mean(), exact.std()], atol=tolerance * exact.std()
    )


@pytest.fixture(scope="module")
def normal():
    def model(p):
        return -jnp.sum(p["log_sd"] + (Y - p["mu"]) ** 2 / 2 * jnp.exp(-2 * p["log_sd"]))

    return tl.laplace(model, {"mu": 0.0, "log_sd": 0.0})


def test_a_normal_sample_of_twelve(normal):
    assert_matches(normal.marginal("mu"), stats.t(11, Y.mean(), np.sqrt(SQUARES / 132)))
    assert_matches(
        normal.marginal(lambda p: jnp.exp(2 * p["log_sd"])), stats.invgamma(5.5, scale=SQUARES / 2)
    )
    assert_matches(normal.marginal(lambda p: jnp.exp(-2 * p["log_sd"])), stats.gamma(5.5, scale=2 / SQUARES))
    summary = normal.summary()
    assert summary["mu"].upper == normal.marginal(1).ppf(0.975)
    assert [line.split()[0] for line in str(summary).splitlines()] == ["mean", "log_sd", "mu"]


def test_a_curved_function_and_one_with_no_slope(normal):
    pivot = normal.marginal(lambda p: (p["mu"] - Y.mean()) * jnp.exp(-p["log_sd"]))
    assert pivot.method == "series"
    assert_matches(pivot, stats.norm(0, 12**-0.5))
    square = normal.marginal(lambda p: 12 * (p["mu"] - Y.mean()) ** 2 * jnp.exp(-2 * p["log_sd"]))
    assert square.ppf([0.5, 0.95]) == pytest.approx(stats.chi2(1).ppf([0.5, 0.95]), rel=5e-3)
    with pytest.raises(tl.TensorlapError, match="probability"):
        pivot.interval(95)


def test_the_correction_helps_on_curved_level_sets():
    def model(x):
        return jnp.sum(COUNTS * x - jnp.exp(x))

    exact = stats.beta(2, 10)
    plain, corrected = (
        tl.laplace(model, np.ones(3), corrections=k).marginal(lambda x: jax.nn.softmax(x)[0])
        for k in (0, None)
    )
    assert_matches(corrected, exact)
    total = tl.laplace(model, np.ones(3)).marginal(lambda x: jnp.exp(x).sum())
    assert_matches(total, stats.gamma(12))
    x = np.array([0.6, 1.6])

    def errors(k):
        marginal = tl.laplace(model, np.ones(3), corrections=k).marginal(lambda x: jnp.exp(x[0]) + x[2])
        u, step = np.linspace(-6, 4, 4001, retstep=True)
        truth = step * stats.gamma(2).cdf(3 * x[:, None] - u) @ stats.loggamma(6).pdf(u)
        return np.abs(marginal.cdf(3 * x) - truth).max()

    assert errors(None) < errors(0) / 3 and plain.method == "laplace"


def test_marginals_of_a_regression_and_of_its_blocks():
    X = pd.DataFrame({"base": [1, 1, 0], "contrast": [0, 1, 0], "apart": [0, 0, 1]})
    fit = tl.laplace(tl.glm(X, [5, 7, 3], "poisson"))
    assert_matches(fit.marginal("apart"), stats.loggamma(3))
    assert_matches(fit.marginal(lambda b: jax.nn.sigmoid(b[1])), stats.beta(7, 5))
    assert_matches(fit.marginal(lambda b: jax.nn.sigmoid(b[0] - b[2])), stats.beta(5, 3))


def test_a_marginal_at_a_boundary_and_one_with_no_mean():
    cut = tl.laplace(lambda x: jnp.where(x > -1, -(x**2) / 2, -jnp.inf), 0.0).marginal(0)
    assert_matches(cut, stats.truncnorm(-1, np.inf))
    cauchy = tl.laplace(lambda x: -jnp.log1p(x**2), 1.0).marginal(0)
    assert cauchy.ppf(0.975) == pytest.approx(stats.cauchy.ppf(0.975), rel=2e-3)
    assert np.isnan([cauchy.mean(), cauchy.std()]).all()


# ---- NumPyro


@pytest.fixture(scope="module")
def numpyro():
    return pytest.importorskip("numpyro")


def test_a_numpyro_model_has_its_evidence_and_constrained_summaries(numpyro):
    dist = numpyro.distributions

    def model(counts, *, groups, y):
        shares = numpyro.sample("shares", dist.Dirichlet(jnp.ones(3)))
        numpyro.sample("counts", dist.Multinomial(12, shares), obs=counts)
        with numpyro.plate("groups", groups):
            rate = numpyro.sample("rate", dist.Gamma(2.0, 1.0))
            numpyro.sample("y", dist.Poisson(rate), obs=y)

    y = np.array([5, 12])
    fit = tl.laplace(tl.numpyro(model, COUNTS.astype(int), groups=2, y=y), {"rate": 4.0})
    evidence = -np.log(special.comb(14, 2)) + stats.nbinom.logpmf(y, 2, 0.5).sum()
    assert abs(fit.log_integral - evidence) <= fit.error < 1e-3
    np.testing.assert_allclose(fit.mean["rate"], (y + 2) / 2, rtol=1e-3)
    np.testing.assert_allclose(fit.mean["shares"], (COUNTS + 1) / 15, atol=5e-4)
    assert_matches(fit.marginal("shares[2]"), stats.beta(7, 8))
    assert fit.mode["shares"].sum() == pytest.approx(1)
    assert fit.covariance[2, 3] == pytest.approx(-15 / 225 / 16, rel=0.02)
    assert fit.expect(lambda p: jnp.log(p["rate"][0])) == pytest.approx(
        special.digamma(7) - np.log(2), abs=1e-3
    )


def test_a_support_that_depends_on_another_variable(numpyro):
    def model():
        top = numpyro.sample("top", numpyro.distributions.Gamma(9.0, 1.0))
        numpyro.sample("x", numpyro.distributions.Uniform(0, top))

    fit = tl.laplace(tl.numpyro(model))
    assert abs(fit.log_integral) <= fit.error < 0.01
    assert fit.mean["x"] == pytest.approx(4.5, abs=0.03)


def test_a_latent_variable_in_a_scan_and_a_deterministic_site(numpyro):
    from numpyro.contrib.control_flow import scan

    def model(y):
        def step(carry, y):
            x = numpyro.sample("x", numpyro.distributions.LogNormal(0, 0.5))
            numpyro.sample("y", numpyro.distributions.Normal(jnp.log(x), 1), obs=y)
            return carry, x

        numpyro.deterministic("logs", jnp.log(scan(step, 0.0, y)[1]))

    y = pd.Series([1.0, 0, 2])
    fit = tl.laplace(tl.numpyro(model, y))
    assert fit.log_integral == pytest.approx(stats.norm.logpdf(y, 0, 1.25**0.5).sum())
    assert fit.marginal(lambda p: p["logs"][2]).median() == pytest.approx(0.4, abs=1e-5)


def test_numpyro_faults_are_named(numpyro):
    dist = numpyro.distributions
    for model, cause in [
        (lambda: numpyro.sample("k", dist.Poisson(2.0)), "`k` is a discrete latent"),
        (lambda: numpyro.sample("y", dist.Normal(), obs=1.0), "no latent"),
        (lambda missing: None, "cannot be run.*missing"),
        (3, "must be a NumPyro model"),
    ]:
        with pytest.raises(tl.TensorlapError, match=cause):
            tl.numpyro(model)
    with pytest.raises(tl.TensorlapError, match="lie in its support"):
        tl.laplace(tl.numpyro(lambda: numpyro.sample("s", dist.HalfNormal())), {"s": -1})


# ---- A family that is a function


def test_a_written_family_agrees_with_the_named_one():
    X = sparse.block_diag(
        [sparse.coo_array(RANDOM.normal(size=shape)) for shape in [(9, 1), (13, 1), (30, 3)]]
    )
    y, offset = RANDOM.poisson(3, 52), RANDOM.normal(1, 0.2, 52)
    named, written = (
        tl.laplace(tl.glm(X, y, family, offset=offset, prior_precision=0.5))
        for family in ("poisson", lambda eta, y: y * eta - jnp.exp(eta) - jax.scipy.special.gammaln(y + 1))
    )
    for name in ("terms", "mean", "covariance"):
        np.testing.assert_allclose(getattr(written, name), getattr(named, name), rtol=1e-8, atol=1e-12)


def test_a_family_that_is_not_log_concave_with_a_hundred_parameters():
    X, y, freedom = RANDOM.normal(size=(100, 100)), RANDOM.normal(size=100), RANDOM.uniform(10, 30, 100)
    fit = tl.laplace(tl.glm(X, y, lambda eta, y: jax.scipy.stats.t.logpdf(y, freedom, eta)))
    assert fit.method == "series"
    assert abs(fit.log_integral + np.linalg.slogdet(X)[1]) <= fit.error < 0.05 < abs(fit.terms[1]) / 20


def test_a_response_with_several_columns():
    time, event = RANDOM.exponential(size=30), RANDOM.binomial(1, 0.7, 30)
    truth = special.gammaln(event.sum()) - event.sum() * np.log(time.sum())
    for y, family in [
        (np.column_stack([time, event]), lambda eta, y: y[:, 1] * eta - y[:, 0] * jnp.exp(eta)),
        ({"time": time, "event": event}, lambda eta, y: y["event"] * eta - y["time"] * jnp.exp(eta)),
    ]:
        assert tl.laplace(tl.glm(np.ones(30), y, family)).log_integral == pytest.approx(truth, abs=1e-6)


@pytest.mark.parametrize(
    ("family", "options", "cause"),
    [
        (lambda eta, y: jnp.sum(y * eta), {}, "each of the 3 rows"),
        (lambda eta, y: -((y - eta + eta.mean()) ** 2), {}, "own `eta`"),
        (lambda eta, y: -((y - eta) ** 2), {"link": "log"}, "named families"),
    ],
)
def test_family_faults_are_named(family, options, cause):
    with pytest.raises(tl.TensorlapError, match=cause):
        tl.glm(np.ones(3), [1, 2, 3], family, **options)


# ---- What a function depends on, and moments that lie far out


def test_every_block_that_a_function_uses_is_found():
    even = tl.laplace(tl.glm(np.eye(2), [3, 5], trials=10)).expect(lambda b: b[1] ** 2)
    assert even == pytest.approx(2 * special.polygamma(1, 5), rel=1e-2)
    y = np.random.default_rng(0).poisson(30, 30)
    largest = tl.laplace(tl.glm(np.eye(30), y, "poisson")).marginal(lambda b: b.max())
    for x in (3.7, 3.85, 4.0):
        assert largest.cdf(x) == pytest.approx(stats.loggamma(y).cdf(x).prod(), abs=0.005)


def test_a_variance_that_lies_far_in_the_tail():
    assert tl.laplace(lambda x: -(x**2) / 2, 0.1).marginal(lambda x: jnp.exp(2 * x)).std() == pytest.approx(
        stats.lognorm(2).std(), rel=1e-3
    )
    inverse = tl.laplace(lambda x: -2.5 * x - jnp.exp(-x), 0.0).marginal(jnp.exp)
    assert inverse.std() == pytest.approx(stats.invgamma(2.5).std(), rel=1e-3)


def test_a_slope_keeps_its_level_sets_when_the_integral_is_sampled():
    random = np.random.default_rng(1)
    X, y = np.column_stack([np.ones(12), random.normal(size=(12, 2))]), random.normal(3, 2, 12)
    best, (residual,), *_ = np.linalg.lstsq(X, y)
    fit = tl.laplace(lambda p: -jnp.sum(p[3] + (y - X @ p[:3]) ** 2 / 2 * jnp.exp(-2 * p[3])), np.zeros(4))
    assert fit.method == "sampling"
    assert_matches(fit.marginal(1), stats.t(9, best[1], np.sqrt(residual / 9 * np.linalg.inv(X.T @ X)[1, 1])))
