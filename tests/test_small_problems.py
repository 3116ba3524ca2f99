"""Tiny problems take their own ways: buffers that last between calls, and long stacks that are unrolled."""

from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from fractions import Fraction
from random import Random

import numpy as np
import pytest
from random_formulas import World, random_data
from test_properties import FORMULAS, as_floats, assert_close, case, outer_powers

import tensorlap as tl
from tensorlap.running import batches, unrolling

PAPER = tl.load("laplace")
MATRICES = tl.parse("scalar x\ntensor u_i, Q_ij symmetric, A_ij")
LONG = 2048


@pytest.fixture
def unrolled(monkeypatch):
    """Unrolls whatever can be, even where that is not quicker, and notes which plans were."""
    outcomes = []

    def noted(*arguments):
        outcomes.append(unrolling.unrolled(*arguments))
        return outcomes[-1]

    monkeypatch.setattr(unrolling, "time_on_vectors", lambda *_: -1)
    monkeypatch.setattr(unrolling, "peak_entries", lambda *_: np.inf)
    monkeypatch.setattr(batches, "unrolled", noted)
    return outcomes


def repeated(values):
    if isinstance(values[0], dict):
        return {key: repeated([value[key] for value in values]) for key in values[0]}
    return np.concatenate([np.stack(values)] * (LONG // len(values)))


def derivatives(seed, d):
    random = np.random.default_rng(seed)
    rows = random.normal(size=(d + 3, d))
    return {k: outer_powers(rows, random.uniform(0.5, 1.5, d + 3), k) for k in range(1, 7)}


def test_long_stacks_of_random_formulas_agree_with_brute_force(unrolled):
    for seed in range(300, 360):
        text, evaluate, free, data = case(seed, d=1 + seed % 2)
        random = Random(seed)
        shared = {name: value for name, value in data.items() if random.random() < 0.3}
        problems = [data, random_data(random, 1 + seed % 2) | shared]
        expected = [World(problem).table(evaluate, free) for problem in problems]
        floats = list(map(as_floats, problems))
        found = FORMULAS.compile(text)(**repeated(floats) | {name: floats[0][name] for name in shared})
        assert_close(np.broadcast_to(found, (LONG, *np.shape(expected[0])))[-2:], expected)
    assert sum(map(bool, unrolled)) > 25


@pytest.mark.parametrize(("d", "dtype"), [(1, float), (2, float), (3, float), (2, np.float32)])
def test_a_long_stack_gives_each_problem_its_exact_value(unrolled, d, dtype):
    a2 = PAPER.compile("a2")
    problems = [derivatives(seed, d) for seed in range(4)]
    exact = np.vectorize(Fraction, [object])
    unchecked = PAPER.compile("a2", validate=False)
    expected = [float(unchecked(h={k: exact(array) for k, array in h.items()}, n=3)) for h in problems]
    found = a2(h={k: array.astype(dtype) for k, array in repeated(problems).items()}, n=3)
    assert found.dtype == dtype and any(unrolled)
    np.testing.assert_allclose(found[:4], expected, rtol=1e-9 if dtype is float else 1e-2)


def test_gradients_in_a_long_stack(unrolled):
    formula = MATRICES.compile("logdet(Q_ij) + exp(u_i Q^ij u_j) sqrt(x)")
    random = np.random.default_rng(0)
    u, x, root = random.normal(size=(LONG, 3)), random.uniform(1, 2, LONG), random.normal(size=(LONG, 3, 3))
    Q = root @ root.mT + 3 * np.eye(3)
    value, slopes = formula.gradient(["u", "Q"], u=u, x=x, Q=Q)
    v = np.linalg.solve(Q, u[..., None])
    term = np.exp((u[..., None] * v).sum((1, 2))) * np.sqrt(x)
    assert any(unrolled)
    np.testing.assert_allclose(value, np.linalg.slogdet(Q)[1] + term)
    np.testing.assert_allclose(slopes["u"], 2 * term[:, None] * v[..., 0])
    np.testing.assert_allclose(slopes["Q"], np.linalg.inv(Q) - term[:, None, None] * v * v.mT, atol=1e-10)


@pytest.mark.parametrize("batch", [(), (200,), (LONG,)])
@pytest.mark.parametrize("d", [1, 2, 8])
def test_a_matrix_without_a_root_is_still_inverted(batch, d):
    Q = np.broadcast_to(np.eye(d) + 0.1, (*batch, d, d)).copy()
    Q.reshape(-1, d, d)[-1, -1, -1] = -2
    np.testing.assert_allclose(MATRICES.compile("Q^ij")(Q=Q), np.linalg.inv(Q))


@pytest.mark.parametrize("diagonal", [(-2, 4, 1), (4, -2, 1), (1, 4, -2)])
def test_a_negative_pivot_is_noticed_where_zeros_cut_it_off(unrolled, diagonal):
    formula = MATRICES.compile("u_i inverse(sum_k delta_ik delta_jk u_k) u_j")
    np.testing.assert_allclose(formula(u=np.tile(np.array(diagonal, float), (LONG, 1))), 3)
    assert any(unrolled)


def test_extreme_coefficients_in_a_long_stack(unrolled):
    found = MATRICES.compile("(1e-200 x + 1e-200 x^2) (1e200 u_i + 1e200 x u_i) + 1e-300 u_i")
    np.testing.assert_allclose(found(x=np.full(LONG, 2.0), u=np.ones((LONG, 2))), 18)
    assert any(unrolled)


def test_a_later_call_leaves_earlier_results_alone():
    several = MATRICES.compile("A_ij u_j", "A_ik A_kj", "A_jk A_ki", "sum_k A_ik A_ki", "Q^ij")
    scalar, random = MATRICES.compile("u_i A_ij Q^jk A_kl u_l"), np.random.default_rng(0)

    def results():
        inputs = {"A": random.normal(size=(3, 3)), "u": random.normal(size=3), "Q": np.diag(random.random(3))}
        return [*several(**inputs), *scalar.gradient(["A", "u", "Q"], **inputs)[1].values()]

    first = results()
    kept = deepcopy(first)
    results()
    np.testing.assert_equal(first, kept)


def test_threads_do_not_share_buffers():
    a2 = PAPER.compile("a2")
    problems = [derivatives(seed, 5) for seed in range(8)]
    expected = [a2(h=h, n=2.0) for h in problems]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda h: a2(h=h, n=2.0), problems * 100)) == expected * 100
