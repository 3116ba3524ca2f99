"""`glmm`'s numbers, against quadrature and sampling of our own."""

import warnings

import numpy as np
import oracles_mixed as oracle
import pandas as pd
import pytest
from oracles_mixed import ARGUMENTS, clustered, crossed, distance_to_maximum
from scipy import stats

import tensorlap as tl
from tensorlap.mixed import blocks
from tensorlap.mixed.design import Design
from tensorlap.mixed.formula import parse
from tensorlap.mixed.objective import Objective
from tensorlap.mixed.quadrature import Quadrature
from tensorlap.mixed.response import response_of
from tensorlap.mixed.series import Series

pytestmark = pytest.mark.filterwarnings("error")


def assert_is_the_maximum(fit, truth, estimates, within=0.02):
    distance, se = distance_to_maximum(truth, estimates)
    assert distance < within
    np.testing.assert_allclose(fit.se, se[:2], rtol=0.01)
    assert abs(fit.log_likelihood - truth(np.array(estimates))) <= fit.error


@pytest.mark.parametrize(
    ("kind", "sd", "each"),
    [
        ("logit", 1, 5),
        ("logit", 4, 4),
        ("logit", 0.5, 30),
        ("probit", 1.5, 3),
        ("poisson", 1, 2),
        ("negative_binomial", 0.8, 4),
    ],
)
def test_random_intercepts_are_quadratures(kind, sd, each):
    data = clustered(kind, sd=sd, each=each)
    fit = tl.glmm("y ~ x + (1|g)", data, **ARGUMENTS[kind])
    estimates = [*fit.coef, *fit.sd["g"], *([fit.size] if fit.size else [])]
    assert_is_the_maximum(fit, lambda p: oracle.intercepts(data, kind, p[:2], *p[2:]), estimates)
    assert fit.error < 0.01


def test_the_series_is_used_only_where_it_is_accurate():
    easy = tl.glmm("y ~ x + (1|g)", clustered(sd=0.5, each=30))
    hard = tl.glmm("y ~ x + (1|g)", clustered(sd=6, each=3))
    assert (easy.method, easy.settling, hard.method, hard.settling) == ("series", True, "quadrature", False)


@pytest.mark.parametrize("bar", ["|", "||"])
def test_random_slopes_are_quadratures(bar):
    data = clustered(groups=50, slope=1, seed=3)
    fit = tl.glmm(f"y ~ x + (x {bar} g)", data)
    correlation = [fit.correlation["g"][0, 1]] if bar == "|" else []
    assert bar == "|" or (fit.correlation["g"] == np.eye(2)).all()
    estimates = [*fit.coef, *fit.sd["g"], *correlation]
    assert_is_the_maximum(fit, lambda p: oracle.slopes(data, "logit", p[:2], p[2:4], p[4:].sum()), estimates)


@pytest.mark.parametrize(("kind", "scale"), [("logit", 1), ("poisson", 1), ("probit", 2.5)])
def test_nested_groups_are_quadratures(kind, scale):
    random = np.random.default_rng(2)
    b = np.repeat(np.arange(60), 4)
    data = pd.DataFrame({"a": b // 5, "b": b, "within": b % 5, "x": random.normal(size=len(b))})
    eta = 0.4 * data.x + 0.7 * random.normal(size=12)[data.a] + 0.6 * random.normal(size=60)[b]
    data["y"] = oracle.responses(random, kind, scale * eta.to_numpy() - 0.5)
    data = data.drop(index=[*range(5, 14), 100])
    fit = tl.glmm("y ~ x + (1|a/within)", data, **ARGUMENTS[kind])
    with warnings.catch_warnings(action="ignore", category=tl.SettlingWarning):
        plain = tl.glmm("y ~ x + (1|a/within)", data, corrections=0, **ARGUMENTS[kind])

    def truth(p):
        return oracle.nested(data, kind, p[:2], *p[2:])

    at, at_plain = ([*each.coef, *each.sd["a"], *each.sd["within:a"]] for each in (fit, plain))
    assert_is_the_maximum(fit, truth, at, within=0.05)
    assert (
        10 * abs(fit.log_likelihood - truth(at)) < abs(plain.log_likelihood - truth(at_plain)) < plain.error
    )


@pytest.mark.parametrize(("first", "each"), [(20, 6), (170, 8)])
def test_crossed_groups_against_sampling(first, each):
    data = crossed("logit", first, 8, each, (1, 0.6))
    fit = tl.glmm("y ~ x + (1|a) + (1|b)", data)
    at = fit.coef.to_numpy(), (*fit.sd["a"], *fit.sd["b"])
    truth, noise = oracle.sampled(data, "logit", *at, draws=400)
    miss = abs(fit.log_likelihood - truth)
    assert miss < fit.error + 2 * noise
    assert 8 * (miss - 2 * noise) < abs(oracle.laplace(data, *at)[0] - truth)
    assert (fit.method, fit.settling) == ("series", True)


def test_no_correction_is_plain_laplace():
    data = crossed("logit", 40, 10, 6, (1, 0.7))
    fit = tl.glmm("y ~ x + (1|a) + (1|b)", data, corrections=0)
    estimates = np.array([*fit.coef, *fit.sd["a"], *fit.sd["b"]])
    assert_is_the_maximum(fit, lambda p: oracle.laplace(data, p[:2], p[2:])[0], estimates, within=1e-3)
    value, u, _ = oracle.laplace(data, estimates[:2], estimates[2:])
    assert fit.log_likelihood == pytest.approx(value, abs=1e-6)
    np.testing.assert_allclose(fit.effects["b"].Intercept, fit.sd["b"] * u[40:], atol=1e-6)
    assert fit.method == "laplace"


@pytest.mark.parametrize("kind", ["probit", "negative_binomial"])
@pytest.mark.parametrize(
    ("terms", "rule"),
    [
        ("(x|a)", Quadrature(3)),
        ("(1|tens/a)", Quadrature(3)),
        ("(x|a)", Series(2)),
        ("(x|a) + (1|b)", Series(0)),
        ("(1|b) + (x|a)", Series(1)),
    ],
)
def test_gradients_are_exact(kind, terms, rule, monkeypatch):
    monkeypatch.setattr(blocks, "_DENSE_WORK", 0)
    data = crossed(kind, 12, 6, 4, (1, 0.5)).assign(tens=lambda d: d.a // 5)
    response = response_of(
        [data.y], None, ARGUMENTS[kind].get("family", "binomial"), ARGUMENTS[kind].get("link")
    )
    design = Design(parse(f"y ~ x + {terms}", set(data)), data, response, np.zeros(len(data)))
    objective = Objective(design, blocks.batches_of(design, 0))
    assert isinstance(objective.batches[0], blocks.SparseBatch) == ("b" in terms)
    x = np.random.default_rng(0).uniform(0.3, 0.9, design.random.stop + response.has_size)
    point = objective.at(x, [rule], None)
    differences = [
        (objective.at(x + step, [rule], point).value - objective.at(x - step, [rule], point).value) / 2e-5
        for step in np.eye(len(x)) * 1e-5
    ]
    np.testing.assert_allclose(point.gradient, differences, atol=2e-4)


@pytest.mark.parametrize("corrections", [1, 2])
def test_a_diverging_series_is_never_followed(corrections):
    data = clustered(groups=150, sd=8, each=3)
    with pytest.warns(tl.SettlingWarning, match="cannot be trusted"):
        fit = tl.glmm("y ~ x + (1|g)", data, corrections=corrections)
    assert (
        abs(fit.log_likelihood - oracle.intercepts(data, "logit", fit.coef.to_numpy(), *fit.sd["g"]))
        <= fit.error
    )
    assert fit.log_likelihood < 0
    assert "NOT to be trusted" in str(fit)


def test_a_crossed_fit_that_cannot_be_trusted_says_so():
    data = crossed("logit", 150, 6, 3, (6, 0.5))
    with pytest.warns(tl.SettlingWarning, match="cannot be trusted"):
        fit = tl.glmm("y ~ x + (1|a) + (1|b)", data)
    assert not fit.settling
    assert fit.log_likelihood < 0


def test_a_variance_of_zero_gives_the_plain_regression():
    import statsmodels.api as sm

    data = pd.DataFrame({"g": np.repeat(np.arange(20), 6), "x": np.tile([0, 0, 0, 1, 1, 1], 20)})
    data["y"] = np.tile([0, 0, 1, 0, 1, 1], 20)
    plain = sm.Logit(data.y, sm.add_constant(data.x)).fit(disp=False)
    for terms in ("(1|g)", "(x|g)", "(x||g)"):
        fit = tl.glmm(f"y ~ x + {terms}", data)
        assert not fit.sd["g"].any()
        np.testing.assert_allclose([fit.coef, fit.se], [plain.params, plain.bse], atol=1e-4)
        assert fit.log_likelihood == pytest.approx(plain.llf, abs=1e-6)
        assert "estimated as 0" in str(fit)


def test_a_variance_that_only_plain_laplace_takes_for_zero():
    random = np.random.default_rng(0)
    pairs = np.repeat([[0, 0], [0, 1], [1, 0], [1, 1]], [26, 24, 24, 26], axis=0)
    data = pd.DataFrame({"y": pairs.ravel(), "g": np.arange(200) // 2, "x": random.normal(size=200)})
    fit = tl.glmm("y ~ x + (1|g)", data)
    assert_is_the_maximum(
        fit, lambda p: oracle.intercepts(data, "logit", p[:2], p[2]), [*fit.coef, *fit.sd["g"]]
    )


def test_a_negative_binomial_may_turn_out_poisson():
    data = clustered("poisson")
    data["y"] = np.random.default_rng(0).binomial(6, 0.2 + 0.1 * (data.g % 5))
    wide, narrow = (tl.glmm("y ~ x + (1|g)", data, family) for family in ("negative_binomial", "poisson"))
    assert wide.size == np.inf
    np.testing.assert_allclose([*wide.coef, *wide.se], [*narrow.coef, *narrow.se], atol=1e-4)
    assert wide.log_likelihood == pytest.approx(narrow.log_likelihood, abs=1e-4)


def test_a_family_that_is_a_function():
    data = clustered(groups=25)
    data["y"] = data.x + np.sin(data.g) + np.random.default_rng(0).normal(size=len(data))
    fit = tl.glmm("y ~ x + (1|g)", data, lambda eta, y: -((y - eta) ** 2 + np.log(2 * np.pi)) / 2)
    same = np.equal.outer(data.g.to_numpy(), data.g.to_numpy())

    def truth(p):
        return stats.multivariate_normal.logpdf(
            data.y - p[0] - p[1] * data.x, cov=np.eye(len(data)) + p[2] ** 2 * same
        )

    assert_is_the_maximum(fit, truth, [*fit.coef, *fit.sd["g"]], within=1e-3)


def test_the_higher_of_two_maxima_is_found():
    data = {"y": [831, 812, 2, 56, 1, 1], "n": [3000, 3000, 45, 227, 2, 3], "g": range(6)}
    fit = tl.glmm("y ~ (1|g)", data, trials="n")
    pooled = stats.binom.logpmf(data["y"], data["n"], sum(data["y"]) / sum(data["n"])).sum()
    assert fit.log_likelihood == pytest.approx(pooled, abs=1e-5)
    data = {
        "y": [303, 243, 715, 218, 470, 536, 1734, 1389, 428, 123],
        "x": [1.04, 1.97, 0.57, 0.58, 0.72, -0.86, 0.27, 0.89, 1.95, -0.43],
        "g": [0, 1, 1, 2, 3, 4, 5, 6, 6, 7],
    }
    # By quadrature. The other maximum is -73.23.
    assert tl.glmm("y ~ x + (1|g)", data, "negative_binomial").log_likelihood == pytest.approx(
        -72.82, abs=0.01
    )


@pytest.mark.parametrize("corrections", [None, 0])
@pytest.mark.parametrize(
    ("level", "within", "spread", "best"),
    [(2, -3, 0.12, -752.55), (2, -3, 0.135, -745.93), (3, -1.5, 0.1175, -855.04)],
)
def test_slopes_between_and_within_groups_give_two_maxima(level, within, spread, best, corrections):
    """`best` is by quadrature from both. The other maximum is at least 4 lower."""
    random, g = np.random.default_rng(1), np.arange(250) // 5
    means, rest = random.normal(size=50)[g], spread * random.normal(size=250)
    y = random.poisson(np.exp(level + 0.5 * means + within * rest + 0.1 * random.normal(size=50)[g]))
    fit = tl.glmm("y ~ x + (1|g)", {"y": y, "x": means + rest, "g": g}, "poisson", corrections=corrections)
    assert fit.log_likelihood == pytest.approx(best, abs=0.3)


def test_a_function_in_any_units():
    data = clustered(groups=10).assign(y=lambda d: d.y + np.sin(d.g) + d.x**2)
    fit, large = (
        tl.glmm(
            "y ~ x + (1|g)", data.assign(y=unit * data.y), lambda eta, y, s=unit: -(((y - eta) / s) ** 2) / 2
        )
        for unit in (1, 1e5)
    )
    np.testing.assert_allclose([*large.se, *large.sd["g"]], 1e5 * np.append(fit.se, fit.sd["g"]), rtol=1e-3)


def test_separation_with_a_function():
    import jax.numpy as jnp

    data = clustered(groups=10).assign(rare=lambda d: (d.y == 0) & (d.x > 0))
    with pytest.raises(tl.TensorlapError, match=r"separation.* `rare`"):
        tl.glmm("y ~ rare + (1|g)", data, lambda eta, y: y * eta - jnp.logaddexp(0, eta))
