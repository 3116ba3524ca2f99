"""A checked result is right or refused, and sound input is not refused. The truth is exact arithmetic."""

import math
from contextlib import suppress
from fractions import Fraction
from random import Random

import jax
import numpy as np
import pandas as pd
import pytest
from random_formulas import DECLARATIONS, Generator, random_data
from scipy import sparse

import tensorlap as tl

MODE = tl.load("exact_mode")
LOG1, LOG2 = MODE.compile("log1"), MODE.compile("log2")
SCALARS = tl.parse("index a in N\nscalar x, y\ntensor u_i, v_i, w_a, X_ai, A_ij, Q_ij symmetric")
TOLERANCE = {np.float64: 1e-3, np.float32: 0.05}


def outer_powers(rows, weights, order):
    return np.einsum(
        weights, [0], *[x for k in range(order) for x in (rows, [0, k + 1])], range(1, order + 1)
    )


@np.errstate(over="ignore")
def rounded(inputs, dtype):
    return jax.tree.map(lambda array: np.asarray(array).astype(float).astype(dtype), inputs)


def outcome(formula, inputs, truth, dtype):
    """Whether it answered. An answer must be right."""
    try:
        value = formula(**rounded(inputs, dtype))
    except tl.TensorlapError:
        return False
    truth = np.asarray(truth).astype(float)
    assert np.abs(value - truth).max() <= TOLERANCE[dtype] * np.abs(truth).max()
    return True


def regression(random, d, shift):
    rows = [[1, *(shift + Fraction(random.randint(-40, 40), 13) for _ in range(d - 1))] for _ in range(d + 4)]
    weights = {k: [Fraction(random.randint(3 if k == 2 else -9, 9), 7) for _ in rows] for k in range(2, 7)}
    return np.array(rows, object), {k: np.array(w, object) for k, w in weights.items()}


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("seed", range(6))
def test_uncentred_covariates_are_right_or_refused(seed, dtype):
    formula, answered = (LOG1, LOG2)[seed % 2], []
    for shift in (0, 3, 10, 30, 100, 300, 1000, 10**4, 10**5, 10**7):
        rows, weights = regression(Random(seed), 2 + seed % 3 // 2, shift)
        h = {k: outer_powers(rows, w, k) for k, w in weights.items()}
        truth = formula(h=h)
        answered.append(outcome(formula, {"h": h}, truth, dtype))
        factored = {k: tl.Factored(rows, w) for k, w in weights.items()}
        outcome(formula, {"h": factored}, truth, dtype)
    assert answered[0]
    assert answered[2] or dtype == np.float32
    assert not answered[-1]


@pytest.mark.parametrize("seed", range(60))
def test_random_formulas_on_badly_conditioned_inputs(seed):
    """Every input is moved to nearly parallel axes, so the tensors are large where the inverses are small."""
    random = Random(seed)
    generator = Generator(random)
    text = ""
    while "^" not in text.replace(")^", ""):
        text, _ = generator.expression(["i", "j"][: seed % 3], 1)
    data, formula = random_data(random, 2), tl.parse(DECLARATIONS).compile(text)
    data["h"] = {k: data["h"][k] for k in formula.inputs.get("h", ())}
    for shift in (7, 300, 20_000, 3_000_000):
        skew = np.array([[1, Fraction(1, 3)], [shift, Fraction(shift + 1, 3)]], object)

        def moved(array, skew=skew):
            for _ in range(np.ndim(array)):
                array = np.tensordot(array, skew, (0, 1))
            return array

        inputs = data | {name: moved(data[name]) for name in "ASTKUv"} | {"X": data["X"] @ skew.T}
        inputs["h"] = {k: moved(array) for k, array in data["h"].items()}
        if np.any(truth := formula(**inputs)):
            outcome(formula, inputs, truth, np.float64)
            outcome(formula, inputs, truth, np.float32)


def test_the_bad_problem_of_a_batch_is_named_and_the_others_are_not_blamed():
    def stacked(shifts):
        problems = [regression(Random(k % 5), 2, shift) for k, shift in enumerate(shifts)]
        rows = np.array([rows for rows, _ in problems], float)
        weights = {k: np.array([w[k] for _, w in problems], float) for k in range(2, 7)}
        return {k: np.array([outer_powers(*pair, k) for pair in zip(rows, w)]) for k, w in weights.items()}

    np.testing.assert_allclose(LOG2(h=stacked([0] * 37 + [30] * 3)), LOG2(h=stacked([0] * 40)), rtol=1e-4)
    with pytest.raises(tl.TensorlapError, match=r"cannot be trusted in batch element 37.*Centre and scale"):
        LOG2(h=stacked([0] * 37 + [2000, 0, 0]))


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("batch", [(), (5000,)])
def test_a_result_of_zero_is_not_refused(dtype, batch):
    def full(value):
        return np.broadcast_to(np.asarray(value, dtype), batch + np.shape(value))

    rows = np.array([[1, 0.3], [0.2, 1.1]])
    stirling = {k: full(outer_powers(rows, np.array([3.0, 7]), k)) for k in range(2, 7)}
    assert np.abs(LOG2(h=stirling)).max() < 100 * np.finfo(dtype).eps
    assert not np.any(LOG2(h={k: array * (k == 2) for k, array in stirling.items()}))
    inputs = {"x": full(0.1), "y": full(0.1), "u": full([0.1, 0.7]), "v": full([0.7, -0.1]), "Q": stirling[2]}
    for text in (
        "(x - y)/x",
        "u_i v_i/x",
        "sqrt((x - y)^2)",
        "sqrt(x - y)",
        "log(x/y)",
        "sum_ij Q^ij (u_i v_j - v_i u_j)",
    ):
        assert np.abs(SCALARS.compile(text)(**inputs)).max() < 100 * np.finfo(dtype).eps, text


@pytest.mark.parametrize(
    ("text", "inputs", "truth"),
    [
        ("(exp(x) - 1)/x", {"x": 1e-15}, 1),
        ("log(1 + x)/x", {"x": [1e-17, 1e-15, 1e-20]}, 1),
        ("x^2 - 2 x y + y^2", {"x": 1e8 + 1, "y": 1e8}, 1),
        ("sum_a w_a^2/N - (sum_a w_a/N)^2", {"w": 1e9 + np.arange(11)}, 10),
        ("sqrt(x + 1) - sqrt(x)", {"x": np.float32(1e8)}, 5e-5),
        ("1/(1 + exp(x))", {"x": [-1000, 1000, 0]}, [1, 0, 0.5]),
        ("log(sum_a exp(w_a))", {"w": [-2000, 3]}, 3),
        ("exp(x)", {"x": -1000}, 0),
        ("exp(x)/exp(y)", {"x": 709.0, "y": 710.0}, np.exp(-1)),
        ("exp(x) exp(y)", {"x": -750.0, "y": 700.0}, np.exp(-50)),
        ("x/log(1 + exp(x))", {"x": np.float32(90)}, 1),
        ("x^6 exp(-x^2/2)", {"x": np.float32([1, 20])}, [np.exp(-0.5), 0]),
        ("x u_i u_i", {"u": np.full((40, 2), 1e-200), "x": 1e300}, 2e-100),
        ("x u_i u_i + y", {"u": np.full((40, 2), 1e-170), "x": 1e300, "y": 1e-40}, 3e-40),
        ("u_i v_i/x + y", {"u": [[1e-170, 0]] * 40, "v": [[1e-160, 1]] * 40, "x": 1e-300, "y": 1e-30}, 2e-30),
        (
            "sum_ai X_ai u_i x + y",
            {"X": sparse.eye_array(300) * 1e-170, "u": np.full(300, 1e-170), "x": 1e300, "y": 1e-38},
            4e-38,
        ),
        ("x - y", {"x": 2**60 + 1, "y": 2**60}, 1),
        ("x - y", {"x": 10**30 + np.arange(50, dtype=object), "y": 10**30 - 1}, 1 + np.arange(50)),
        ("x - y", {"x": np.uint64([5, 2**63 + 3]), "y": [4.0, 2.0**63]}, [1, 3]),
        ("x - y", {"x": np.float32(1), "y": 1 + 2**-30}, -(2**-30)),
        ("x - y", {"x": Fraction(1, 10), "y": 0.1}, float(Fraction(1, 10) - Fraction(0.1))),
        ("sum_a w_a^2/N - (sum_a w_a/N)^2", {"w": 17 * 10**17 + np.arange(1000)}, 83333.25),
        ("sum_ai X_ai u_i", {"X": sparse.csr_array([[2**60 + 1, 2**60]]), "u": [1, -1]}, 1),
        ("x^9 y^9", {"x": np.float32(2**-20), "y": np.float32(2**13)}, 2.0**-63),
        ("u_i u_i y^2", {"u": np.float32([1e-25, 1e-25]), "y": np.float32(1e19)}, 2e-12),
        ("u_i u_i y^2", {"u": np.full((50, 2), 1e-25, np.float32), "y": np.float32(1e19)}, 2e-12),
        ("1/(u_i u_i) y^2", {"u": np.full((50, 2), 1e20, np.float32), "y": np.float32(1e19)}, 0.005),
        ("u_i Q_ij u_j", {"u": 1e8 + np.arange(256) % 2 * 0.3, "Q": np.eye(256) - 1 / 256}, 5.76),
        ("sqrt(u_i u_i)", {"u": [[3, 4], [0, 0]]}, [5, 0]),
        ("(exp(x) - 1)/x", {"x": np.full(3000, 1e-15)}, 1),
        ("sum_a w_a^2/N - (sum_a w_a/N)^2", {"w": 1.7e9 + np.arange(100_000) % 2 * 60}, 900),
        (
            "sum_a X_ai X_ai/N - (sum_a X_ai/N) (sum_a X_ai/N)",
            {"X": sparse.csr_array([[1e8], [1e8 + 1]])},
            0.25,
        ),
        ("u_i v_i", {"u": [1e17, 1, -1e17], "v": np.ones(3)}, 1),
        ("sum_a X_ai", {"X": np.full((2_000_000, 2), 0.125 + 2**-10, np.float32)}, 251953.125),
        ("sqrt(u_i u_i)", {"u": np.zeros(3)}, 0),
        ("sqrt((u_i - v_i) (u_i - v_i))", {"u": np.ones(3), "v": np.ones(3)}, 0),
    ],
)
def test_what_can_be_had_is_given(text, inputs, truth):
    np.testing.assert_allclose(SCALARS.compile(text)(**inputs), truth, rtol=1e-6)


@pytest.mark.parametrize(
    ("text", "inputs"),
    [
        ("exp(x)", {"x": np.float32(90)}),
        ("x y", {"x": 1e-50, "y": np.float32(1e30)}),
        ("1e-50 y", {"y": np.float32(1e30)}),
        ("1e-400 y", {"y": 1e300}),
        ("x/log(1 + exp(x))", {"x": np.float32(900)}),
        ("1/(x + 1/10 - y)", {"x": 0.2, "y": 0.3}),
        ("1/(u_i v_i)", {"u": [0.1, 0.2, -0.3], "v": np.ones(3)}),
        (
            "log(u_i A_ij u_j u_k A_kl u_l)",
            {"u": [1, -2, 1], "A": np.arange(1, 10).reshape(3, 3) / 10 + 0.03},
        ),
        ("logdet(Q_ij - u_i u_j)", {"Q": [[0.1 * 0.1 * (1 + 2e-16), 0.07], [0.07, 1]], "u": [0.1, 0.7]}),
        ("exp(x^2 - y^2)", {"x": 1e8, "y": 1e8 + 1.5e-8}),
    ],
)
def test_what_is_lost_is_refused(text, inputs):
    with pytest.raises(
        tl.TensorlapError,
        match=r"cannot be trusted|is zero|singular|negative|not finite|too small|cannot hold",
    ):
        SCALARS.compile(text)(**inputs)


def test_a_zero_inside_a_product_is_not_refused():
    text = "index a, b in N\ntensor X_ai, y_a\nH_ij = sum_a X_ai X_aj\nr_a = y_a - sum_b X_ai H^ij X_bj y_b"
    X = np.column_stack([np.ones(10), np.arange(10)])
    assert tl.parse(text).compile("sqrt(sum_a r_a^2)")(X=X, y=X @ [0.3, 0.7]) < 1e-13
    many = np.column_stack([np.ones(5000), np.arange(5000) % 2])
    squares = tl.parse(text).compile("sum_ab y_a (delta_ab - X_ai H^ij X_bj) y_b")
    assert squares(X=many, y=1e8 + np.arange(5000) // 2 % 2 * 0.3) == pytest.approx(112.5, rel=1e-3)
    z, skewness = np.random.default_rng(0).normal(size=(20, 1)), tl.load("mardia").compile("skewness")
    assert abs(skewness(X=np.vstack([z, -z]) + 1000)) < 1e-15
    assert abs(skewness(X=np.float32(np.vstack([z, -z]) + 10))) < 1e-6


def test_a_pivot_that_is_only_rounding_is_refused():
    leverage = tl.parse("index a in N\ntensor X_ai\nH_ij = sum_a X_ai X_aj").compile(
        "sum_a 1/(1 - X_ai H^ij X_aj)"
    )
    with pytest.raises(tl.TensorlapError):
        leverage(X=[[1.0, 1, 0], [1, 4, 0], [1, 2, 3]])
    assert leverage(X=[[1.0, 1], [1, 2], [1, 3]]) == pytest.approx(13.5)
    kurtosis, random = tl.load("mardia").compile("kurtosis"), np.random.default_rng(1)
    X, shares = random.normal(size=(40, 2)), random.dirichlet(np.ones(7), 40)
    with pytest.raises(tl.TensorlapError, match="constant or redundant"):
        kurtosis(X=np.column_stack([X, shares.sum(1)]))
    assert kurtosis(X=X + 1e7) == pytest.approx(kurtosis(X=X), rel=1e-6)


@pytest.mark.parametrize("library", ["jax", "torch"])
def test_other_libraries_are_held_to_the_same(library):
    convert = jax.numpy.asarray if library == "jax" else pytest.importorskip("torch").tensor
    rows, weights = regression(Random(0), 2, 40)
    h = {k: convert(outer_powers(rows, w, k).astype(np.float32)) for k, w in weights.items()}
    with pytest.raises(tl.TensorlapError, match=r"cannot be trusted.*float32"):
        LOG2(h=h)
    assert float(SCALARS.compile("(exp(x) - 1)/x")(x=convert(np.float32(1e-7)))) == pytest.approx(1)
    with suppress(tl.TensorlapError):
        value = SCALARS.compile("x^7 y^7")(x=convert(np.float32(2e-6)), y=convert(np.float32(1e5)))
        assert float(value) == pytest.approx(0.2**7, rel=0.05)


def test_float32_stays_float32_under_autocast():
    torch = pytest.importorskip("torch")
    A = torch.tensor(np.random.default_rng(0).normal(size=(20, 20)), dtype=torch.float32)
    with torch.autocast("cpu"):
        product = SCALARS.compile("A_ij A_jk", validate=False)(A=A)
    assert product.dtype == torch.float32
    np.testing.assert_allclose(product, A @ A, atol=1e-5)


def test_a_covariance_may_be_singular_unless_it_is_inverted():
    formulas = tl.parse("tensor Q_ij symmetric, T_ijk symmetric, v_i\nz_i ~ Normal(0, Q_ij)")
    Q, T = np.outer([1, 2], [1, 2]), np.ones((2, 2, 2), int)
    for unit in (1.0, Fraction(1), np.ones((9, 1, 1))):
        np.testing.assert_allclose(np.float64(formulas.compile("E[(z_i z_i)^2]")(Q=Q * unit)), 75)
        np.testing.assert_allclose(
            np.float64(formulas.compile("E[(T_ijk z_i z_j z_k)^2]")(Q=Q * unit, T=T)), 15 * 3**6
        )
        assert not np.any(formulas.compile("E[z_i z_i]")(Q=0 * Q * unit))
        with pytest.raises(tl.TensorlapError, match="singular"):
            formulas.compile("E[z_i z_i] Q^jj")(Q=Q * unit)
        with pytest.raises(tl.TensorlapError, match="not positive definite"):
            formulas.compile("E[z_i z_i]")(Q=(Q - np.eye(2, dtype=int)) * unit)
    with pytest.raises(tl.TensorlapError, match="not positive definite"):
        formulas.compile("E[z_i z_i]")(Q=[[0, 1e-20], [1e-20, 1e-20]])
    assert formulas.compile("E[(v_i z_i)^2]")(Q=Q / 10, v=[0.6, -0.3]) == pytest.approx(0, abs=1e-16)


def test_a_badly_conditioned_covariance_loses_digits_too():
    formulas = tl.parse("tensor Q_ij symmetric, T_ijklmp symmetric\nz_i ~ Normal(0, Q_ij)")
    rows, weights = regression(Random(0), 2, 2000)
    Q = np.linalg.inv(outer_powers(rows, weights[2], 2).astype(float))
    with pytest.raises(tl.TensorlapError, match="cannot be trusted"):
        formulas.compile("E[T_ijklmp z_i z_j z_k z_l z_m z_p]")(
            Q=Q, T=outer_powers(rows, weights[6], 6).astype(float)
        )


def test_the_inverse_of_a_block_does_not_depend_on_units():
    formula = tl.parse("tensor A_ij, u_i\nblock q").compile("inverse(A_ij, q) u_j")
    np.testing.assert_allclose(formula(A=np.array([[2, 1], [1, 4]]) * 1e-14, u=[1, 1], q=[1]), [0, 2.5e13])


def test_the_checks_are_not_held_against_the_memory_limit():
    x = np.arange(1e5)
    assert (SCALARS.compile("x - y", memory_limit=1_200_000)(x=x + 1, y=x) == 1).all()


def test_labels_must_agree():
    X = pd.DataFrame({"age": [1.0, 2, 3], "dose": [0.0, 1, 1]})
    w, v = pd.Series([10.0, 1, 0], index=[2, 1, 0]), pd.Series({"dose": 1.0, "age": 0.0})
    for text, inputs in (
        ("sum_a w_a X_ai", {"X": X, "w": w}),
        ("sum_a X_ai v_i", {"X": X, "v": v}),
        ("A_ii", {"A": X.cov().iloc[::-1]}),
        ("x y", {"x": w, "y": X["age"]}),
        ("sum_a X_ai", {"X": [v, v[::-1]]}),
    ):
        with pytest.raises(tl.TensorlapError, match=r"labels.*align them"):
            SCALARS.compile(text)(**inputs)
    with pytest.raises(tl.TensorlapError, match=r"`h\[2\].X` and `h\[2\].w` have different labels"):
        MODE.compile("h_ii")(h={2: tl.Factored(X, w)})
    assert SCALARS.compile("sum_a w_a X_ai v_i")(X=X, w=w.sort_index(), v=v[X.columns]) == 11
    assert SCALARS.compile("A_ii")(A=X.cov().reset_index(drop=True)) == pytest.approx(4 / 3)


def test_masks_are_found_inside_lists():
    masked, square = np.ma.array([1.0, 999], mask=[0, 1]), SCALARS.compile("u_i u_i")
    for u in ([masked, np.ones(2)], [[np.ones(2)], (masked,)], [1.0, np.ma.masked]):
        with pytest.raises(tl.TensorlapError, match="`u` has masked entries"):
            square(u=u)
    assert square(u=[np.ma.array([1.0, 2], mask=False)]) == [5]


@pytest.mark.parametrize("unit", [1.0, Fraction(1), np.ones((20, 1, 1))])
def test_a_determinant_is_signed_and_may_be_zero(unit):
    determinant = SCALARS.compile("det(A_ij)")
    for A, truth in (
        ([[0, 2], [3, 1]], -6),
        ([[1, 2, 3], [4, 5, 6], [7, 8, 9]], 0),
        ([[10**8 + 1, 10**8], [10**8, 10**8 - 1]], -1),
    ):
        np.testing.assert_allclose(np.float64(determinant(A=np.array(A) * unit)), truth, atol=1e-15)
    assert math.isclose(SCALARS.compile("logdet(Q_ij)")(Q=[[-2, 1], [1, -3]]), math.log(5))


@pytest.mark.parametrize(("d", "batch"), [(2, ()), (2, (3,)), (2, (2048,)), (9, ()), (9, (3,)), (20, ())])
def test_an_underflow_inside_a_cholesky_factor(d, batch):
    Q, v = np.eye(d), np.zeros(d)
    Q[:2, :2], v[0] = [[1e70, 1e-258], [1e-258, 1e-258]], 1e70
    found = SCALARS.compile("Q^ij v_j")(Q=np.broadcast_to(Q, (*batch, d, d)), v=v)
    np.testing.assert_allclose(found[..., 1], -1)


def test_inverses_whose_entries_span_the_whole_range():
    random, exact, answered = np.random.default_rng(0), np.vectorize(Fraction, [object]), 0
    formulas = [SCALARS.compile(text) for text in ("Q^ij v_j", "A^ij v_j", "1 + u_i Q^ij v_j")]
    for d in [2, 3] * 60:
        units = random.uniform(-150, 150, d)
        Q = np.triu(10 ** (units[:, None] + units - random.uniform(1, 330, (d, d))), 1)
        Q = Q + Q.T + np.diag(100**units * random.choice([1, 1, 1, -1], d))
        u, v = 10 ** random.uniform(-100, 300, (2, 1)) * np.eye(d)[random.integers(d, size=2)]
        inputs = {"Q": Q, "A": Q, "u": u, "v": v}
        for formula in formulas:
            right = np.ravel(formula(**{name: exact(array) for name, array in inputs.items()}))
            if 1e-300 < (size := max(map(abs, right))) < 1e300:
                with suppress(tl.TensorlapError):
                    np.testing.assert_allclose(formula(**inputs), right.astype(float), 0, 1e-3 * float(size))
                    answered += 1
    assert answered > 200
