"""Gradients against central differences along random directions."""

from fractions import Fraction
from random import Random

import jax
import numpy as np
import pytest
from oracles import floats
from random_formulas import DECLARATIONS, Generator, random_data
from scipy import sparse
from test_plans import dense, factored
from test_sparse import KINDS, design

import tensorlap as tl

A2 = tl.load("laplace").compile("a2")


def assert_slope(formula, inputs, direction, gradient):
    def along(t):
        return formula(
            **inputs | jax.tree.map(lambda x, u: x + t * u, {k: inputs[k] for k in direction}, direction)
        )

    pairs = zip(jax.tree.leaves(gradient), jax.tree.leaves(direction), strict=True)
    slope = sum((g * u).sum() for g, u in pairs)
    step = 1e-4
    expected = (8 * (along(step) - along(-step)) - along(2 * step) + along(-2 * step)) / (12 * step)
    assert slope == pytest.approx(np.sum(expected), rel=1e-6, abs=1e-8 * (1 + np.abs(along(0)).max()))


def as_floats(data):
    return {name: floats(x) if name == "h" else np.asarray(x).astype(float) for name, x in data.items()}


@pytest.mark.parametrize("seed", range(60))
def test_random_formulas(seed):
    random = Random(seed)
    text, _ = Generator(random).expression([], 1)
    text = [text, f"exp(({text})/1000) logdet(A_ij)", f"det(A_ij) sqrt(1 + ({text})^2) + logdet(h_ij)"][
        seed % 3
    ]
    inputs, direction = as_floats(random_data(random, 3)), as_floats(random_data(random, 3))
    formula = tl.parse(DECLARATIONS).compile(text)
    direction = {
        k: {j: direction[k][j] for j in keys} if keys else direction[k] for k, keys in formula.inputs.items()
    }
    inputs = {k: {j: inputs[k][j] for j in keys} if keys else inputs[k] for k, keys in formula.inputs.items()}
    value, gradient = formula.gradient(list(direction), **inputs, d=3, N=3)
    assert value == pytest.approx(formula(**inputs, d=3, N=3))
    assert_slope(formula, inputs | {"d": 3, "N": 3}, direction, gradient)


@pytest.mark.parametrize(("d", "batch"), [(2, ()), (7, ()), (3, (40,))])
def test_dense_derivatives_get_symmetric_gradients(d, batch):
    h = dense(factored(3 * d, d, batch))
    direction = {
        "h": dense({k: tl.Factored(t.X[..., ::-1], t.w) for k, t in factored(2 * d, d, batch).items()})
    }
    _, gradient = A2.gradient("h", h=h, n=3)
    assert_slope(A2, {"h": h, "n": 3}, direction, gradient)
    np.testing.assert_allclose(gradient["h"][5], np.moveaxis(gradient["h"][5], -1, -5), atol=1e-12)


@pytest.mark.parametrize(("rows", "d", "limit"), [(3000, 5, 2**30), (60, 25, 2**30), (300, 12, 1_500_000)])
def test_factored_derivatives(rows, d, limit):
    formula, h, random = (
        tl.load("laplace").compile("a2", memory_limit=limit),
        factored(rows, d),
        np.random.default_rng(1),
    )
    _, gradient = formula.gradient("h", h=h, n=3)
    _, of_weights = formula.gradient("h.w", h=h, n=3)
    direction = {
        "X": random.normal(size=(rows, d)),
        "w": {k: t.w * random.normal(size=rows) for k, t in h.items()},
    }
    assert_slope(
        lambda X, w: formula(h={k: tl.Factored(X, w[k]) for k in w}, n=3),
        {"X": h[2].X, "w": {k: t.w for k, t in h.items()}},
        direction,
        {"X": gradient["h"][2].X, "w": {k: t.w for k, t in gradient["h"].items()}},
    )
    assert of_weights["h"][3].X is None
    np.testing.assert_allclose(of_weights["h"][3].w, gradient["h"][3].w)


@pytest.mark.parametrize("kind", KINDS)
def test_sparse_designs(kind):
    formula, inputs = tl.load("shun_mccullagh").compile("epsilon1 - logdet(H_ij)/2"), design(kind, 900, 90)
    random = np.random.default_rng(0)
    direction = {name: random.normal(size=900) for name in ("w2", "w3", "w4")}
    direction |= {"X": inputs["X"].copy(), "P": sparse.diags_array(random.normal(size=inputs["P"].shape[0]))}
    direction["X"].data = random.normal(size=inputs["X"].nnz)
    _, gradient = formula.gradient(list(direction), **inputs)
    assert gradient["X"].nnz == inputs["X"].nnz
    assert_slope(formula, inputs, direction, gradient)


def test_matrices_over_rows_and_covariances():
    formulas = tl.parse("index a in N\ntensor K_aij, Q_ij symmetric, T_ijk symmetric\nz_i ~ Normal(0, Q_ij)")
    formula = formulas.compile(
        "sum_a (logdet(K_aij) + det(K_aij) inverse(K_aij) Q_ij) + E[(T_ijk z_i z_j z_k)^2]"
    )
    random, h, other = np.random.default_rng(0), dense(factored(9, 3)), dense(factored(5, 3))
    inputs = {"K": random.normal(size=(4, 3, 3)) + 5 * np.eye(3), "Q": h[2], "T": h[3]}
    direction = {"K": random.normal(size=(4, 3, 3)), "Q": other[2], "T": other[3]}
    assert_slope(formula, inputs, direction, formula.gradient(list(inputs), **inputs)[1])


def test_what_has_no_gradient():
    h = dense(factored(9, 2))
    for formula, name, cause in (
        (A2, "g", "`g` is not an input"),
        (tl.load("laplace").compile("b"), "h", "no free index"),
    ):
        with pytest.raises(tl.TensorlapError, match=cause):
            formula.gradient(name, h=h, n=3)


def test_a_gradient_is_right_or_refused_too():
    formulas = tl.parse("scalar x, y")
    np.testing.assert_allclose(formulas.compile("(exp(x) - 1)/x").gradient("x", x=[1e-9, 1e-15])[1]["x"], 0.5)
    _, slopes = formulas.compile("x/y").gradient("y", x=np.float32(1e25), y=np.float32(1e25))
    np.testing.assert_allclose(slopes["y"], -1e-25, rtol=1e-6)
    with pytest.raises(tl.TensorlapError, match="the gradient for `x` is not finite"):
        formulas.compile("sqrt(x)").gradient("x", x=0.0)


@pytest.mark.parametrize("kind", ["crossed", "slopes", "banded"])
def test_large_matrices_with_and_without_a_diagonal_block(kind):
    inputs, random = design(kind, 1500, 240), np.random.default_rng(0)
    formula = tl.load("shun_mccullagh").compile("sum_a w3_a M_aa^2 + logdet(H_ij)")
    X = inputs["X"].toarray()
    H = (X.T * inputs["w2"]) @ X + inputs["P"]
    value, gradient = formula.gradient("w2", **inputs)
    leverages = (X * np.linalg.solve(H, X.T).T).sum(axis=1)
    assert value == pytest.approx(inputs["w3"] @ leverages**2 + np.linalg.slogdet(H)[1], rel=1e-10)
    assert_slope(formula, inputs, {"w2": random.normal(size=1500)}, gradient)


def test_a_large_diagonal_matrix_of_either_sign():
    trace = tl.parse("tensor S_ij symmetric").compile("S^ii")
    assert [trace(S=np.diag([2.0] * 99 + [last])) for last in (2, -2)] == pytest.approx([50, 49])


@pytest.mark.parametrize("x", [0.6, 0.6 + 1e-15, 0.6 + 1e-14])
def test_a_gradient_that_cancels_beside_an_inverse_takes_more_digits(x):
    formula = tl.parse("scalar x\ntensor H_ij symmetric, v_i").compile("(x - v_i H^ij v_j)^2")
    _, slopes = formula.gradient(["x", "v", "H"], x=x, H=[[2.0, 1], [1, 3]], v=[1.0, 1])
    twice, solved = float(2 * (Fraction(x) - Fraction(3, 5))), np.array([0.4, 0.2])
    np.testing.assert_allclose(slopes["x"], twice, rtol=1e-9)
    np.testing.assert_allclose(slopes["v"], -2 * twice * solved, rtol=1e-9)
    np.testing.assert_allclose(slopes["H"], twice * np.outer(solved, solved), rtol=1e-9)


def test_a_symmetric_sparse_gradient_keeps_the_stored_entries():
    formula = tl.parse("tensor P_ij symmetric, u_i, v_i").compile("u_i P_ij v_j")
    P = sparse.diags_array([-1.0, 2, -1], offsets=[-1, 0, 1], shape=(4, 4)).tocsr()
    u, v = np.array([1.0, 0, 2, 3]), np.array([2.0, 0, 1, 5])
    expected = (np.outer(u, v) + np.outer(v, u))[P.nonzero()] / 2
    np.testing.assert_allclose(formula.gradient("P", P=P, u=u, v=v)[1]["P"].data, expected)
    lopsided = sparse.csr_array(([1.0, 0, 1], ([0, 0, 1], [0, 1, 1])))
    with pytest.raises(tl.TensorlapError, match="on one side of its diagonal"):
        formula.gradient("P", P=lopsided, u=u[:2], v=v[:2])


def test_a_negated_sum_in_a_batch():
    formula = tl.parse("scalar x, y\ntensor S_ij symmetric").compile("-(x + y) S_ii / (1 + (x + y)^2)")
    x, y = np.random.default_rng(0).uniform(1, 2, (2, 150))
    _, slopes = formula.gradient(["S", "x", "y"], S=np.ones((150, 3, 3)), x=x, y=y)
    np.testing.assert_allclose(slopes["x"], 3 * ((x + y) ** 2 - 1) / (1 + (x + y) ** 2) ** 2)
