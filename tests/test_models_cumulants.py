"""`tl.cumulants`, against closed forms."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy import stats
from jax.scipy.special import gammaln
from jax.scipy.stats import beta
from scipy import special

import tensorlap as tl

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

POSITIVE, REAL = (0, np.inf), (-np.inf, np.inf)


@pytest.fixture(scope="module")
def bias():
    return tl.load("mle").compile("bias1")


def weibull(p, y):
    return jnp.log(p[0] / p[1]) + (p[0] - 1) * jnp.log(y / p[1]) - (y / p[1]) ** p[0]


@pytest.mark.parametrize(("shape", "scale"), [(0.4, 1e-3), (2, 1), (30, 1e5)])
def test_the_bias_of_a_weibull_shape(bias, shape, scale):
    kappa = tl.cumulants(weibull, [shape, scale], interval=POSITIVE)
    assert bias(kappa=kappa)[0] / shape == pytest.approx(1.3795307, abs=1e-7)


def test_the_bias_of_a_gamma_shape(bias):
    kappa = tl.cumulants(lambda p, y: stats.gamma.logpdf(y, p[0], scale=p[1]), [2, 3], interval=POSITIVE)
    assert bias(kappa=kappa)[0] == pytest.approx(5.3932708, abs=1e-7)


def test_a_narrow_density_far_from_zero_and_the_order_of_axes():
    kappa = tl.cumulants(lambda p, y: stats.norm.logpdf(y, p[0], p[1]), [2e3, 0.01], interval=REAL)
    np.testing.assert_allclose(kappa[1, 1] * 1e-4, [[1, 0], [0, 2]], atol=1e-8)
    np.testing.assert_allclose(kappa[2, 1] * 1e-6, [[[0, 0], [-2, 0]], [[-2, 0], [0, -6]]], atol=1e-7)
    assert kappa[1, 1, 1, 1][0, 0, 1, 1] * 1e-8 == pytest.approx(8)
    assert (1, 2) not in kappa and 2 not in kappa


def test_high_cumulants_of_a_discrete_law():
    kappa = tl.cumulants(lambda x, y: y * x - jnp.exp(x) - gammaln(y + 1), np.log(3), outcomes=range(80))
    assert [kappa[(1,) * k].item() for k in range(2, 8)] == pytest.approx([3] * 6, rel=1e-9)


def test_outcomes_that_stop_too_soon_for_a_high_cumulant():
    kappa = tl.cumulants(lambda x, y: y * x - jnp.exp(x) - gammaln(y + 1), np.log(30), outcomes=range(65))
    with pytest.raises(tl.TensorlapError, match="more `outcomes`"):
        kappa[(1,) * 8]


def test_rows_give_the_bias_of_a_logistic_regression(bias):
    X, beta = np.random.default_rng(0).normal(size=(25, 3)), np.array([0.5, -1, 0.2])
    kappa = tl.cumulants(lambda b, y, x: y * (x @ b) - jnp.logaddexp(0, x @ b), beta, outcomes=[0, 1], rows=X)
    p = special.expit(X @ beta)
    inverse = np.linalg.inv(X.T * (p * (1 - p)) @ X)
    leverages = p * (1 - p) * np.einsum("ai,ij,aj->a", X, inverse, X)
    np.testing.assert_allclose(bias(kappa=kappa), inverse @ X.T @ (leverages * (p - 0.5)), rtol=1e-9)


def test_rows_on_a_bounded_interval():
    shapes = np.array([0.7, 3, 400])
    kappa = tl.cumulants(lambda b, y, a: stats.beta.logpdf(y, a, b), 2.0, interval=(0, 1), rows=shapes)
    information = np.sum(special.polygamma(1, 2) - special.polygamma(1, shapes + 2))
    assert kappa[1, 1].item() == pytest.approx(information, rel=1e-8)


@pytest.mark.parametrize(
    ("f", "options", "cause"),
    [
        (lambda t, y: -t * y, {"interval": POSITIVE}, "to 0.5, and not to 1"),
        (lambda t, y: stats.poisson.logpmf(y, t), {"outcomes": range(5)}, "sums over"),
        (lambda t, y: stats.uniform.logpdf(y, 0, t), {"interval": POSITIVE}, "support.*moves"),
        (lambda t, y: 0 * y - jnp.log(t), {"interval": (0, 2)}, "support moves"),
        (lambda t, y: stats.gamma.logpdf(y - t, 6), {"interval": (2, np.inf)}, "support.*moves"),
        (lambda t, y: -(t - 1) * y, {"interval": POSITIVE}, "normalising constant is missing"),
        (lambda t, y: stats.laplace.logpdf(y, t), {"interval": REAL}, "kink"),
        (lambda t, y: -t * y, {}, "either"),
        (lambda t, y: -t * y, {"interval": (1, 0)}, "lower end first"),
        (lambda t, y: -t * y, {"interval": POSITIVE, "rows": [1, 2]}, r"f\(theta, y, row\)"),
    ],
)
def test_faults_are_named(f, options, cause):
    with pytest.raises(tl.TensorlapError, match=cause):
        tl.cumulants(f, 2.0, **options)


def test_equal_arguments_of_betaln_where_its_derivatives_switch():
    kappa = tl.cumulants(lambda t, y: beta.logpdf(y, t[0], t[1]), [2, 2], interval=(0, 1))
    information = special.polygamma(1, 2) * np.eye(2) - special.polygamma(1, 4)
    np.testing.assert_allclose([kappa[1, 1], -kappa[(2,)]], [information] * 2, rtol=1e-6)
