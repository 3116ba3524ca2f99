"""Each library formula, against a value that is known by another route."""

from fractions import Fraction
from functools import reduce
from math import factorial
from random import Random

import numpy as np
import pytest
from oracles import inverse, laplace_series, series_log, symmetric
from oracles_ratio import cumulants_of, expected_likelihood
from scipy import stats

import tensorlap as tl


def exact(values):
    return np.vectorize(Fraction, otypes=[object])(np.array(values, object))


def power_sum(weights, rows, rank):
    return sum(w * reduce(np.multiply.outer, [row] * rank) for w, row in zip(weights, rows))


# ---- Lindley


def test_lindley_is_the_first_order_part_of_a_dirichlet_mean():
    n, p, prior = 40, exact(["1/5", "3/10", "1/2"]), exact([2, 3, "3/2"])
    slopes = exact([[1, 0], [0, 1], [-1, -1]])  # Of the three probabilities, in the first two.
    L = {2: power_sum(-n / p, slopes, 2), 3: power_sum(2 * n / p**2, slopes, 3)}
    rho = {1: ((prior - 1) / p) @ slopes}
    product = {0: p[0] * p[1], 1: p[1::-1], 2: exact([[0, 1], [1, 0]])}

    mean, offset = tl.load("lindley").compile("lindley", "offset")(L=L, rho=rho, u=product)

    # The posterior is Dirichlet(n p + prior). These are its exact means, expanded in 1/n.
    total = prior.sum()
    assert list(offset) == list((prior - total * p)[:2] / n)
    assert mean == p[0] * p[1] * (1 + (prior[0] / p[0] + prior[1] / p[1] - 2 * total - 1) / n)


# ---- Shun and McCullagh


def test_shun_mccullagh_is_the_log_series_of_the_dense_derivatives():
    random = Random(1)
    X = exact([[random.randint(-2, 2) for _ in range(3)] for _ in range(5)])
    P = exact([[2, 1, 0], [1, 3, 1], [0, 1, 2]])
    w = {k: exact([Fraction(random.randint(1, 9), 4) for _ in X]) for k in range(2, 7)}
    g = {k: power_sum(w[k], X, k) + (P if k == 2 else 0) for k in w}

    epsilons = tl.load("shun_mccullagh").compile("epsilon1", "epsilon2")

    assert list(epsilons(X=X, P=P, **{f"w{k}": w[k] for k in w})) == series_log(laplace_series(g, 2))[1:]


def test_shun_mccullagh_is_stirlings_correction_for_saturated_poisson_counts():
    y, X = exact([3, 5]), exact([[1, 0], [1, 1]])
    epsilon1 = tl.load("shun_mccullagh").compile("epsilon1")(X=X, P=0 * X, w2=y, w3=y, w4=y)
    assert epsilon1 == sum(1 / (12 * y))


# ---- Cox and Snell


def test_cox_snell_gives_the_bias_of_a_regression_variance():
    """The estimate of the variance v has mean v (N - p)/N, and the coefficients have no bias."""
    X, v = exact([[1, 0], [1, 1], [1, 3], [1, 4], [1, 7]]), Fraction(3)
    (N, p), gram = X.shape, X.T @ X
    K, third, mixed = (exact(np.zeros((3,) * rank, int)) for rank in (2, 3, 3))
    K[:p, :p], K[p, p] = gram / v, N / (2 * v**2)
    third[:p, :p, p] = third[:p, p, :p] = third[p, :p, :p] = gram / v**2
    third[p, p, p] = 2 * N / v**3
    mixed[:p, p, :p] = mixed[p, :p, :p] = -gram / v**2
    mixed[p, p, p] = -N / v**3

    bias = tl.load("cox_snell").compile("bias")

    assert list(bias(K={0: K}, third=third, mixed=mixed)) == [0, 0, -p * v / N]
    with pytest.raises(tl.TensorlapError, match="mixed"):
        bias(K={0: K}, third=third, mixed=mixed.transpose(2, 1, 0))


def curved(d, seed):
    """The natural parameter, as an invertible function of θ with derivatives of every order up to 4."""
    random = Random(seed)
    natural = {
        k: np.array([symmetric(k, d, lambda: Fraction(random.randint(1, 6), 3)) for _ in range(d)])
        for k in range(1, 5)
    }
    return {**natural, 1: natural[1] + 2 * d * np.eye(d, dtype=int)}


def trinomial():
    return cumulants_of(exact([[1, 0], [0, 1], [0, 0]]), exact(["1/5", "3/10", "1/2"]))


def test_cox_snell_is_the_delta_method_in_a_curved_parametrisation():
    cumulants, natural = trinomial(), curved(2, seed=2)
    kappa = expected_likelihood(cumulants, natural)
    K = {0: -kappa(2), 1: -kappa(2, 1)}

    bias = tl.load("cox_snell").compile("slopebias")(K=K, third=kappa(3))

    # The log odds log(x_i/x_3) have bias (1/p_3 - 1/p_i)/2, and `natural` carries θ's bias to theirs.
    carried = natural[1] @ bias + np.tensordot(natural[2], inverse(K[0])) / 2
    assert list(carried) == list((2 - 1 / exact(["1/5", "3/10"])) / 2)


# ---- Lawley


def lawley(name, cumulants, natural):
    kappa = expected_likelihood(cumulants, natural)
    inputs = {f"kappa{rank}": {k: kappa(rank, k) for k in range(5 - rank)} for rank in (2, 3, 4)}
    return tl.load("lawley").compile(name)(**inputs)


def test_lawley_for_an_exponential_rate():
    n, rate = 10, Fraction(3)

    def arrays(rank, *values):
        return {k: np.full((1,) * (rank + k), n * value) for k, value in enumerate(values)}

    epsilon = tl.load("lawley").compile("epsilon")(
        kappa2=arrays(2, -(rate**-2), 2 * rate**-3, -6 * rate**-4),
        kappa3=arrays(3, 2 * rate**-3, -6 * rate**-4),
        kappa4=arrays(4, -6 * rate**-4),
    )
    assert epsilon == Fraction(1, 6) / n


@pytest.mark.parametrize("seed", [3, 4])
def test_lawley_for_a_normal_in_any_parametrisation(seed):
    # The cumulants of (x, x^2) for a standard normal x, by how many of their indices point to x^2.
    by_count = {2: [1, 0, 2], 3: [0, 2, 0, 8], 4: [0, 0, 8, 0, 48]}
    cumulants = {k: exact(by_count[k])[np.indices((2,) * k).sum(0)] for k in by_count}
    assert lawley("epsilon", cumulants, curved(2, seed)) == Fraction(11, 6)
    assert lawley("bartlett", cumulants, curved(2, seed)) == 1 + Fraction(11, 12)


# ---- Edgeworth and Mardia


def test_the_invariants_of_a_multinomial():
    p = exact(["1/10", "1/5", "3/10", "2/5"])
    k, total = len(p), sum(1 / p)
    kappa = cumulants_of(exact(np.eye(k, k - 1, dtype=int).tolist()), p)
    invariants = tl.load("edgeworth").compile("rho13", "rho23", "rho4")(kappa=kappa)
    assert invariants == (total - k**2, total - 3 * k + 2, total - k**2 - 2 * k + 2)


@pytest.mark.parametrize("n", [100, 10_000])
def test_the_edgeworth_density_of_mixed_gamma_sums(n):
    """x is a linear map of two independent standardised gamma sums, so its density is known exactly."""
    mixing, shapes = np.array([[1.0, 0.5], [-0.3, 2.0]]), np.array([1.0, 3.0])
    kappa = {k: power_sum(factorial(k - 1) * shapes, mixing.T, k) for k in (2, 3, 4)}
    u = np.random.default_rng(5).uniform(-1.5, 1.5, (20, 2))
    true = stats.gamma.pdf(n * shapes + n**0.5 * u, n * shapes) * n**0.5
    ratio = (true / stats.norm.pdf(u, scale=shapes**0.5)).prod(axis=1)

    first, second = tl.load("edgeworth").compile("edgeworth1", "edgeworth2")(kappa=kappa, x=u @ mixing.T)

    assert abs(ratio - (1 + first / n**0.5 + second / n)).max() < 1.5 * n**-1.5
    assert abs(second).max() > 0.3  # So that the bound above does test it.


def test_mardia_in_one_dimension_is_skewness_squared_and_kurtosis():
    x = np.random.default_rng(6).gamma(2, size=50) + 1e4
    measures = tl.load("mardia").compile("skewness", "kurtosis")(X=x[:, None])
    assert measures == pytest.approx((stats.skew(x) ** 2, stats.kurtosis(x, fisher=False)), rel=1e-9)


def test_mardia_gives_the_invariants_of_the_sample_cumulants():
    """A sample of multinomial indicators, under an affine map, has the multinomial's invariants."""
    counts = [1, 2, 3, 4]
    k, total = len(counts), sum(Fraction(sum(counts), count) for count in counts)
    indicators = np.repeat(np.eye(k, k - 1, dtype=int), counts, axis=0)
    X = exact((indicators @ [[2, 1, 0], [0, 1, 5], [1, 0, 3]] + 7).tolist())
    measures = tl.load("mardia").compile("skewness", "kurtosis")(X=X)
    assert measures == (total - 3 * k + 2, total - 2 * k + 1)


def test_mardia_refuses_a_constant_column():
    X = np.random.default_rng(0).normal(size=(50, 3))
    X[:, 1] = 0.1
    with pytest.raises(tl.TensorlapError, match="singular"):
        tl.load("mardia").compile("skewness")(X=X)
