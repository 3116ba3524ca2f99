"""Blocks that no grid covers: a fit is right, or says that it is not."""

import warnings

import numpy as np
import oracles_mixed as oracle
import pandas as pd
import pytest
from oracles_mixed import ARGUMENTS, crossed
from scipy import stats

import tensorlap as tl
from tensorlap.mixed import blocks, referee, schur
from tensorlap.mixed.design import Design
from tensorlap.mixed.formula import parse
from tensorlap.mixed.objective import Objective
from tensorlap.mixed.propagation import Propagation
from tensorlap.mixed.response import response_of
from tensorlap.models.functions import cancelled

pytestmark = pytest.mark.filterwarnings("error")
CROSSED = "y ~ x + (1|a) + (1|b)"


def design_of(terms, data, kind="logit"):
    response = response_of(
        [data.y], None, ARGUMENTS[kind].get("family", "binomial"), ARGUMENTS[kind].get("link")
    )
    return Design(parse(f"y ~ x + {terms}", set(data)), data, response, np.zeros(len(data)))


def estimates(fit):
    return np.concatenate([fit.coef, *fit.sd.values()])


@pytest.mark.parametrize(
    ("kind", "second", "each", "sds"),
    [("logit", 15, 3, (2, 2)), ("logit", 8, 4, (3, 1)), ("probit", 20, 4, (1.5, 0.8))],
)
def test_large_effects_with_few_responses(kind, second, each, sds):
    data = crossed(kind, 60, second, each, sds, seed=1)
    fit = tl.glmm(CROSSED, data, **ARGUMENTS[kind])
    exact, at = oracle.joined(kind, data, fit)
    truth, noise, gradient = exact.centred(at).at(at, 600)
    covariance = exact.covariance(at, 400)
    assert fit.method == "propagation"
    assert abs(fit.log_likelihood - truth) < fit.error + 2 * noise < 0.5
    assert gradient @ covariance @ gradient < 0.1**2
    np.testing.assert_allclose(fit.se, np.sqrt(np.diag(covariance))[:2], rtol=0.025)


def test_a_series_that_was_asked_for_says_when_it_is_biased():
    with pytest.warns(tl.SettlingWarning, match="cannot be trusted"):
        tl.glmm(CROSSED, crossed("logit", 300, 8, 3, (2, 0.5)), corrections=1)


def test_propagation_is_the_same_for_any_order_of_rows_and_levels():
    data = crossed("logit", 60, 8, 4, (3, 1), seed=1)
    mixed = data.sample(frac=1, random_state=0).assign(
        a=lambda d: "s" + (7 * d.a).astype(str), x=lambda d: d.x + 1e4
    )
    fit, other = (tl.glmm(CROSSED, each) for each in (data, mixed))
    assert fit.method == other.method == "propagation"
    np.testing.assert_allclose(estimates(fit)[1:], estimates(other)[1:], atol=2e-3)
    assert other.log_likelihood == pytest.approx(fit.log_likelihood, abs=1e-3)


def test_a_variance_of_zero_under_propagation():
    pairs = np.repeat([[0, 0], [0, 1], [1, 0], [1, 1]], [20, 6, 6, 20], axis=0)
    data = pd.DataFrame({"y": pairs.ravel(), "a": np.arange(104) // 2, "b": np.arange(104) % 2})
    data["b"] += 2 * (data.a % 2)
    fit, alone = (tl.glmm(f"y ~ (1|a){more}", data) for more in (" + (1|b)", ""))
    assert (fit.method, fit.sd["b"][0]) == ("propagation", 0)
    assert abs(fit.log_likelihood - alone.log_likelihood) < fit.error
    assert fit.sd["a"] == pytest.approx(alone.sd["a"], rel=0.04)


@pytest.mark.parametrize(("sds", "method"), [((0.6, 0.5), "series"), ((2.5, 1), "propagation")])
def test_a_costly_series_is_evaluated_seldom_and_gives_the_same_fit(sds, method, monkeypatch):
    data = crossed("logit", 200, 12, 10 if method == "series" else 3, sds)
    usual = tl.glmm(CROSSED, data)
    monkeypatch.setattr(referee, "_COSTLY", 0)
    quick = tl.glmm(CROSSED, data)
    assert usual.method == quick.method == method
    np.testing.assert_allclose(estimates(quick), estimates(usual), atol=5e-3)
    np.testing.assert_allclose(quick.se, usual.se, rtol=2e-3)
    assert quick.log_likelihood == pytest.approx(usual.log_likelihood, abs=2e-3)


@pytest.mark.parametrize("kind", ["logit", "negative_binomial"])
@pytest.mark.parametrize("dense_work", [0, 1e9])
def test_propagations_gradient_is_exact(kind, dense_work, monkeypatch):
    monkeypatch.setattr(blocks, "_DENSE_WORK", dense_work)
    design = design_of("(1|b) + (x|a)", crossed(kind, 12, 6, 4, (1, 0.5)), kind)
    objective, rules = Objective(design, blocks.batches_of(design, 0)), [Propagation(80, has_pairs=True)]
    x = np.random.default_rng(0).uniform(0.3, 0.9, design.random.stop + design.response.has_size)
    point = objective.at(x, rules, None)
    differences = [
        (objective.at(x + step, rules, point).value - objective.at(x - step, rules, point).value) / 2e-4
        for step in np.eye(len(x)) * 1e-4
    ]
    np.testing.assert_allclose(point.gradient, differences, atol=2e-5)


@pytest.mark.parametrize("crowded", [0, 1])
@pytest.mark.parametrize(
    "terms", ["(1|a) + (1|b)", "(1|b) + (x|a) + (1|c)", "(x|b) + (x||a)", "(1|c/a) + (x|b)"]
)
def test_the_schur_factor_is_the_dense_one(terms, crowded, monkeypatch):
    monkeypatch.setattr(schur, "_CROWDED", crowded)
    data, random = crossed("logit", 30, 7, 3, (1, 1)), np.random.default_rng(0)
    design = design_of(terms, pd.concat([data, data[:20]], ignore_index=True).assign(c=lambda d: d.a % 4))
    monkeypatch.setattr(blocks, "_DENSE_WORK", 0)
    (batch,) = blocks.batches_of(design, 0)
    A, weights = batch.matrix(random.normal(size=design.Z.shape)), random.uniform(size=batch.rows.shape)
    inverse = np.linalg.inv(A.T @ (weights.T * A.toarray()) + np.eye(A.shape[1]))
    factor, vectors, places = (
        batch.factor(A, weights),
        random.normal(size=(1, A.shape[1], 2)),
        design.places.T,
    )
    np.testing.assert_allclose(factor.solve(vectors), inverse @ vectors, atol=1e-12)
    np.testing.assert_allclose(factor.logdet(), -np.linalg.slogdet(inverse)[1])
    np.testing.assert_allclose(factor.covariances(), inverse[places[:, None], places], atol=1e-12)


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
def test_crossed_normal_responses_in_any_units(unit):
    data = crossed("logit", 12, 5, 3, (1, 1))
    data["y"] = data.x + np.sin(data.a) + np.cos(2 * data.b) + np.random.default_rng(0).normal(size=len(data))
    fit = tl.glmm(CROSSED, data.assign(y=unit * data.y), lambda eta, y: -(((y - eta) / unit) ** 2) / 2)
    p, same = estimates(fit) / unit, [np.equal.outer(*[data[name].to_numpy()] * 2) for name in "ab"]
    covariance = np.eye(len(data)) + p[2] ** 2 * same[0] + p[3] ** 2 * same[1]
    truth = stats.multivariate_normal.logpdf(data.y - p[0] - p[1] * data.x, cov=covariance)
    assert abs(fit.log_likelihood - len(data) * np.log(2 * np.pi) / 2 - truth) < fit.error < 1e-4


def test_a_likelihood_that_is_far_from_quadratic_says_so():
    data = {"y": [0, 0, 0, 1, 0, 1, 1], "x": [-2, -1, -0.5, 0, 0.001, 1, 2], "g": [0, 1, 0, 1, 0, 1, 0]}
    with pytest.warns(tl.SettlingWarning, match="far from quadratic"):
        tl.glmm("y ~ x + (1|g)", data, link="probit")


@pytest.mark.parametrize(("formula", "method"), [(CROSSED, "propagation"), ("y ~ x + (1|a)", "quadrature")])
def test_a_family_whose_high_derivatives_are_lost_needs_no_series(formula, method, monkeypatch):
    data = crossed("logit", 30, 8, 6, (1, 1))
    usual, kind = (
        tl.glmm(formula, data),
        type(design_of("(1|a)", data).response.likelihood(np.arange(1), None)),
    )
    energies = kind.energies

    def lossy(self, predictor, highest):
        if highest > 4:
            raise cancelled("family", highest, "in some rows")
        return energies(self, predictor, highest)

    monkeypatch.setattr(kind, "energies", lossy)
    fit = tl.glmm(formula, data)
    assert fit.method == method
    np.testing.assert_allclose(estimates(fit), estimates(usual), atol=0.01)


def test_a_deep_nest_that_is_a_third_of_an_error_off_says_so():
    # An exact grid puts the maximum 0.32 standard errors from this fit.
    random = np.random.default_rng(1224)
    rows, inner, outer, levels = (random.choice(sizes) for sizes in ([2, 3, 6], [2, 3, 6], [2, 4], [6, 15]))
    a = np.arange(rows * inner * outer * levels) // rows
    data = pd.DataFrame({"a": a, "b": a // inner, "c": a // inner // outer, "x": random.normal(size=len(a))})
    sds, eta = random.uniform(0.5, 4, 3), random.uniform(-2, 0) + 0.5 * data.x.to_numpy()
    eta = eta + sum(sd * random.normal(size=len(a))[data[name]] for sd, name in zip(sds, "abc"))
    data["y"] = oracle.responses(random, "logit", eta)
    with pytest.warns(tl.SettlingWarning, match="may be off by 0.3 standard errors"):
        tl.glmm("y ~ x + (1|a) + (1|b) + (1|c)", data)


def test_a_deep_nest_with_large_effects():
    random, a = np.random.default_rng(3), np.arange(288) // 2
    data = pd.DataFrame({"a": a, "b": a // 3, "c": a // 12, "x": random.normal(size=len(a))})
    eta = sum(3 * random.normal(size=len(a))[data[name]] for name in "abc")
    data["y"] = oracle.responses(random, "logit", eta - 1)
    with warnings.catch_warnings(action="ignore", category=tl.SettlingWarning):
        fit = tl.glmm("y ~ (1|a) + (1|b) + (1|c)", data)
    shifts = np.linspace(-50, 50, 501)
    logs = oracle.ROWS["logit"](data.y.to_numpy()[:, None], fit.coef.iloc[0] + shifts, None)
    for count, sd in zip((2, 3, 4), fit.sd.values()):
        kernel = stats.norm.pdf(shifts[:, None], shifts, sd) * 0.2
        logs = np.log(np.exp(logs.reshape(-1, count, 501).sum(axis=1)) @ kernel + 1e-300)
    assert abs(fit.log_likelihood - logs[:, 250].sum()) < fit.error < 1.5
