"""NumPyro models with missing responses, and with variables that change from one call to the next."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import tensorlap as tl

numpyro = pytest.importorskip("numpyro")
dist = numpyro.distributions
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")


def test_missing_responses_are_imputed_and_leave_the_evidence_alone():
    def model(y):
        mu = numpyro.sample("mu", dist.Normal())
        with numpyro.plate("rows", len(y)):
            numpyro.sample("y", dist.LogNormal(mu, 0.5), obs=y, obs_mask=~jnp.isnan(y))

    for y in np.array([[1.5, np.nan, 0.7, 2, np.nan], [np.nan, 3, np.nan, 2, 1], [1, 2, 3, np.nan, 1]]):
        fit, logs, missing = tl.laplace(tl.numpyro(model, y)), np.log(y[y > 0]), np.flatnonzero(np.isnan(y))
        evidence = stats.multivariate_normal.logpdf(logs, cov=1 + np.eye(len(logs)) / 4) - logs.sum()
        assert fit.log_integral == pytest.approx(evidence, abs=1e-7)
        assert fit.names == ["mu", *(f"y_unobserved[{k}]" for k in missing)]
    precision = 1 + 4 * len(logs)
    predictive = stats.lognorm(np.sqrt(0.25 + 1 / precision), scale=np.exp(4 * logs.sum() / precision))
    np.testing.assert_allclose(
        fit.mean["y_unobserved"], np.where(y > 0, np.nan, predictive.mean()), rtol=1e-3
    )
    assert fit.marginal(lambda p: p["y"][3]).ppf(0.9) == pytest.approx(predictive.ppf(0.9), rel=1e-3)


@pytest.mark.parametrize("law", ["beta", "dirichlet"])
def test_a_mask_on_a_support_with_a_jacobian(law):
    shares = np.array([[0.2, 0.5, 0.3], [0.1, 0.6, 0.3], [0.3, 0.3, 0.4]])

    def model(y, mask):
        a = numpyro.sample("a", dist.LogNormal(3, 0.2))
        response = dist.Beta(a, a) if law == "beta" else dist.Dirichlet(a * jnp.ones(3))
        with numpyro.plate("rows", len(y)):
            numpyro.sample("y", response, obs=y, obs_mask=mask)

    y, mask = shares[:, 1] if law == "beta" else shares, np.array([True, False, True])
    masked, dropped = (tl.laplace(tl.numpyro(model, *data)) for data in ((y, mask), (y[mask], None)))
    assert abs(masked.log_integral - dropped.log_integral) <= masked.error + dropped.error < 0.01


def test_missing_counts_are_told_how_to_be_left_out():
    def model():
        rate = numpyro.sample("rate", dist.Exponential())
        numpyro.sample(
            "y", dist.Poisson(rate).expand([2]), obs=np.array([1, 0]), obs_mask=np.array([True, False])
        )

    with pytest.raises(tl.TensorlapError, match=r"handlers\.mask"):
        tl.numpyro(model)


def test_the_same_model_with_other_variables():
    def model(size, law="normal", extra=False):
        prior = {"normal": dist.Normal(jnp.zeros(size)), "simplex": dist.Dirichlet(jnp.full(size, 30.0))}
        numpyro.sample("x", prior[law])
        if extra:
            numpyro.sample("z", dist.Normal())

    calls = [
        ((1,), 1),
        ((3,), 3),
        ((1,), 1),
        ((3, "simplex"), 3),
        ((3,), 3),
        ((3, "normal", True), 4),
        ((3,), 3),
    ]
    for args, count in calls:
        fit = tl.laplace(tl.numpyro(model, *args), corrections=0)
        assert len(fit.names) == count and abs(fit.log_integral) < 0.01


def test_a_dispersion_whose_far_values_are_only_rounding():
    """From about 1e13 on, NumPyro's negative binomial is noise, and then a constant far above the mode."""
    y = np.random.default_rng(5).negative_binomial(3, 0.5, 50)

    def model(scale):
        k = numpyro.sample("k", dist.LogNormal(0, scale))
        numpyro.sample("y", dist.NegativeBinomial2(3.0, k), obs=y)

    def truth(scale):
        u, step = np.linspace(-6, 600, 30_000, retstep=True)
        k, logs = np.exp(u), stats.norm.logpdf(u, 0, scale)
        for count in y:
            logs += sum(np.log1p(j / k) for j in range(count)) - (k + count) * np.log1p(3 / k)
        return special.logsumexp(logs, b=step) + np.sum(y * np.log(3) - special.gammaln(y + 1))

    fit = tl.laplace(tl.numpyro(model, 3.0))
    assert abs(fit.log_integral - truth(3)) <= fit.error < 0.05 and fit.marginal("k").ppf(0.975) < 100
    rows = tl.glm(
        np.ones(50),
        y,
        lambda eta, y: dist.NegativeBinomial2(3.0, jnp.exp(eta)).log_prob(y),
        prior_precision=1 / 9,
    )
    assert abs(tl.laplace(rows).log_integral - truth(3)) <= fit.error
    with pytest.warns(tl.SettlingWarning, match="lost to rounding"):
        vague = tl.laplace(tl.numpyro(model, 100.0))
    assert abs(vague.log_integral - truth(100)) <= vague.error < 1
    y = np.random.default_rng(7).negative_binomial(20, 20 / 23, 50)  # Now the noise is a few deviations away.
    with pytest.warns(tl.SettlingWarning, match="lost to rounding"):
        wide = tl.laplace(tl.numpyro(lambda: model(10.0)))
    assert abs(wide.log_integral - truth(10)) <= min(wide.error, 0.05)
