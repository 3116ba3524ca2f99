"""The checks on inputs: what they refuse, what they say, and what they must let through."""

from fractions import Fraction
from random import Random

import numpy as np
import pytest
from oracles import floats, random_function

import tensorlap as tl

PAPER = tl.load("laplace")
A1, A2 = PAPER.compile("a1"), PAPER.compile("a2")
PLAIN = tl.parse("""
index a in N
tensor A_ij, B_ij, v_i, w_a, T_ijk symmetric, K_ijkl symmetric(ij, kl), R_aij symmetric(ij)
scalar x
""")


def derivatives(d=3, batch=()):
    h = floats(random_function(Random(d), d, range(1, 7)))
    return {order: np.broadcast_to(array, batch + array.shape).copy() for order, array in h.items()}


def in_units(array, rank, units):
    for axis in range(rank):
        array = array * np.reshape(units, (-1,) + (1,) * axis)
    return array


def refused(formula, cause, **inputs):
    with pytest.raises(tl.TensorlapError, match=cause):
        formula(**inputs)


def test_names():
    h = derivatives()
    refused(A2, r"missing input: `h\[1\]`, `n`", h={k: h[k] for k in range(2, 7)})
    refused(A1, "`H` is not an input.*Did you mean `h`", H=h)
    refused(A1, r"Pass a mapping: h=\{2", h=h, h2=h[2])
    refused(A1, "mapping from derivative order", h=h[2])
    refused(PLAIN.compile("d"), "size of `d`")
    assert A1(h=h, n=5) == A1(h=h)


def test_shapes():
    refused(
        PLAIN.compile("A_ij B_ij"),
        r"`B` has shape \(1, 1\), but `A` has shape \(3, 3\)",
        A=np.eye(3),
        B=[[1]],
    )
    refused(PLAIN.compile("A_ii"), r"`A` has shape \(2, 3\)", A=np.ones((2, 3)))
    refused(PLAIN.compile("A_ii"), "needs 2 index axes", A=[1, 2])
    refused(PLAIN.compile("A_ii x"), "do not broadcast", A=np.ones((3, 2, 2)), x=[1, 2])
    refused(PLAIN.compile("A_ii"), "`d` is given as 3", A=np.eye(2), d=3)
    assert [PLAIN.compile("d")(v=np.ones(size)) for size in (2, 3)] == [2, 3]


@pytest.mark.parametrize(
    "value", ["text", [1j, 2], [[1], [2, 3]], [None, 1], {1: 2}, np.ma.masked_equal([1, 2], 2)]
)
def test_what_is_not_an_array_of_real_numbers(value):
    refused(PLAIN.compile("v_i v_i"), "`v`", v=value)


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize(("d", "order"), [(1, 4), (3, 1), (3, 2), (3, 6), (6, 6)])
@pytest.mark.parametrize("corner", [0, 1])
def test_nan_and_infinity(bad, d, order, corner):
    h = derivatives(d, (5,))
    h[order][(3, d - 1) + (corner * (d - 1),) * (order - 1)] = bad
    refused(A2, rf"`h\[{order}\]` holds (NaN|infinity).* in batch element 3", h=h, n=2)


@pytest.mark.parametrize("units", [(1, 1), (1e-6, 1e5), (1e5, 1e-6)])
@pytest.mark.parametrize(("d", "batch"), [(2, ()), (3, (300,)), (6, ()), (7, (2,))])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_one_asymmetric_entry_is_found_in_any_units(units, d, batch, dtype):
    random = np.random.default_rng(d)
    units = np.resize(units, d) ** (1 if dtype == np.float64 else 0.3)
    clean = derivatives(d, batch)
    rounded = {k: a * (1 + np.finfo(dtype).eps * random.uniform(-2, 2, a.shape)) for k, a in clean.items()}
    scaled = {k: in_units(a, k, units).astype(dtype) for k, a in rounded.items()}
    A2(h=scaled, n=2)
    for order in range(2, 7):
        entry = (*[1] * len(batch), *random.permutation([0, 1, *random.integers(d, size=order - 2)]))
        wrong = clean[order].copy()
        wrong[entry] += 1e-4 if dtype == np.float64 else 0.5
        cause = rf"`h\[{order}\]` is not symmetric{' in batch element 1' * len(batch)}.*finite differences"
        refused(A2, cause, h=scaled | {order: in_units(wrong, order, units).astype(dtype)}, n=2)


def test_rounding_noise_around_zero_is_symmetric_enough():
    h = derivatives()
    h[3] = 1e-17 * np.random.default_rng(0).normal(size=h[3].shape)
    assert A1(h=h) == pytest.approx(A1(h=h | {3: 0 * h[3]}))


def test_partial_symmetry_and_zero_diagonals():
    random = np.random.default_rng(0)
    half = random.normal(size=(3, 3, 3, 3))
    half += half.swapaxes(0, 1)
    formula = PLAIN.compile("K_ijij")
    refused(formula, "`K` is not symmetric", K=half)
    formula(K=half + half.swapaxes(2, 3))
    refused(PLAIN.compile("sum_a R_aii"), "`R` is not symmetric", R=half[0])
    T = np.zeros((3, 3, 3))
    T[0, 1, 2] = 1e-30
    refused(PLAIN.compile("T_ijj"), "`T` is not symmetric", T=T)
    refused(PLAIN.compile("T_ijj"), "`T` is not symmetric", T=(T > 0) * Fraction(1, 10**40) + 1)


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize(
    ("hessian", "cause"),
    [
        ([[-2, 1], [1, -3]], "negative definite.*sign is likely wrong"),
        ([[2, 0], [0, -3]], "not positive definite"),
        ([[0, 1], [1, 0]], "not positive definite"),
        ([[1, 3], [3, 9]], "singular"),
        ([[0, 0], [0, 0]], "singular"),
    ],
)
def test_a_covariance_must_be_positive_definite(hessian, cause, exact):
    h = random_function(Random(0), 2, (2, 3, 4)) | {2: np.array(hessian) * Fraction(1, 10)}
    refused(A1, rf"`h\[2\]` is {cause}", h=h if exact else floats(h))


@pytest.mark.parametrize("problems", [3, 100])
def test_the_batch_element_of_a_bad_matrix_is_named(problems):
    h = derivatives(2, (2, problems))
    h[2][1, 2] *= -1
    refused(A1, r"negative definite in batch element \(1, 2\)", h=h)


def test_an_inverse_without_a_moment_may_be_indefinite():
    h = derivatives(2) | {2: np.array([[1.0, 2], [2, -1]])}
    inverse = np.linalg.inv(h[2])
    expected = np.einsum("ijk,lmp,il,jm,kp", h[3], h[3], inverse, inverse, inverse)
    formula = PAPER.compile("h_ijk h_lmp h^il h^jm h^kp")
    assert formula(h=h) == pytest.approx(expected)
    np.testing.assert_allclose(formula(h=h | {2: np.stack([h[2]] * 9)}), expected)


def test_singular_is_judged_after_scaling():
    inverse = PLAIN.compile("A^ij")
    refused(inverse, "`A` is singular", A=np.arange(1, 10).reshape(3, 3) / 10)
    for A in (np.diag([1e-12, 1e10]), [[1e-30, 1, 1], [1, 1, 0], [1, 0, 1]], [[0, 1e-20], [1e20, 0]]):
        np.testing.assert_allclose(inverse(A=A) @ A, np.eye(len(A)), atol=1e-12)


def test_side_conditions_survive_cancellation():
    refused(PLAIN.compile("A^ij A_jk"), "`A` is singular", A=np.ones((2, 2)))
    refused(PLAIN.compile("x / x"), "divisor made from `x` is zero in batch element 1", x=[1, 0])
    refused(PLAIN.compile("sqrt(x)^2"), "negative", x=-1)
    refused(PLAIN.compile("sum_a log(w_a)"), "zero or negative", w=[1, 0])
    refused(PLAIN.compile("logdet(A_ij)"), "negative determinant", A=[[0, 1], [1, 0]])
    refused(PLAIN.compile("1 / x"), "is zero", x=Fraction(0))


def test_n_is_positive_and_results_are_finite():
    refused(A2, "`n` must be positive", h=derivatives(), n=-1)
    refused(PLAIN.compile("exp(x)"), "not finite", x=1000)
    refused(PLAIN.compile("1e400 x"), "too large", x=1)


def test_data_for_an_input_assumed_zero():
    formula = tl.load("exact_mode").compile("a2")
    h = derivatives()
    refused(formula, r"`h\[1\]` is assumed to be 0", h=h)
    assert formula(h=h | {1: np.zeros(3)}) == pytest.approx(A2(h=h | {1: np.zeros(3)}, n=1))


def test_validate_false_skips_only_the_passes_over_the_data():
    unchecked = PLAIN.compile("A_ij B_ij", validate=False)
    assert np.isnan(unchecked(A=[[np.nan]], B=[[1]]))
    refused(unchecked, "shape", A=np.eye(3), B=[[1]])


@pytest.mark.parametrize("text", ["A_ij", "A_ji", "sum_k delta_ik A_kk", "delta_ij", "A_ij + 0 B_ij"])
def test_results_are_new_arrays_and_follow_changed_inputs(text):
    formula, A = PLAIN.compile(text, text), np.array([[1.0, 2], [3, 4]])
    first, twin = formula(A=A)
    expected = PLAIN.compile(text)(A=2 * A)
    assert not np.shares_memory(first, A)
    assert not np.shares_memory(first, twin)
    first[...] = 99
    A *= 2
    np.testing.assert_array_equal(formula(A=A)[0], expected)


@pytest.mark.parametrize(
    ("left", "right"), [((4, 1), (5,)), ((1,), ()), ((0,), ()), ((2,), (2,)), ((), (3, 9))]
)
def test_batch_axes_broadcast(left, right):
    random = np.random.default_rng(0)
    A, v = random.normal(size=(*left, 3, 3)), random.normal(size=(*right, 3))
    product, trace = PLAIN.compile("A_ij v_j", "A_ii")(A=A, v=v)
    np.testing.assert_allclose(product, np.einsum("...ij,...j", A, v))
    np.testing.assert_allclose(trace, np.broadcast_to(np.einsum("...ii", A), product.shape[:-1]), strict=True)


@pytest.mark.parametrize(("d", "batch"), [(9, ()), (3, (20,))])
def test_memory_layout_changes_nothing(d, batch):
    h = derivatives(d, batch)
    expected = A2(h=h, n=3)
    for arranged in (np.asfortranarray, lambda array: np.repeat(array, 2, axis=-1)[..., ::2]):
        np.testing.assert_allclose(A2(h={k: arranged(array) for k, array in h.items()}, n=3), expected)


def test_float32_rounding_is_allowed_beside_float64():
    X = np.random.default_rng(0).normal(size=(50, 3)).astype(np.float32)
    T = np.einsum("ai,aj,ak->ijk", X, X, X, optimize=True)
    assert not np.array_equal(T, T.swapaxes(0, 2))
    assert PLAIN.compile("T_ijj v_i")(T=T, v=np.ones(3)).dtype == np.float64


def test_a_diagonal_entry_near_zero_excuses_no_asymmetry():
    T = np.ones((3, 3, 3))
    T[0, 0, 0] = 1e-17
    PLAIN.compile("T_ijj")(T=T * (1 + 1e-15 * np.random.default_rng(0).normal(size=T.shape)))
    T[1, 1, 2] = 2
    refused(PLAIN.compile("T_ijj"), "not symmetric", T=T)


def test_a_second_cumulant_or_a_factored_hessian_sets_the_scale_of_noise():
    noise = 1e-17 * np.random.default_rng(0).normal(size=(3, 3, 3))
    assert abs(tl.load("edgeworth").compile("rho13")(kappa={2: np.eye(3), 3: noise})) < 1e-30
    assert abs(A1(h={2: tl.Factored(np.eye(3), np.ones(3)), 3: noise, 4: np.zeros((3,) * 4)})) < 1e-30


def test_object_arrays_are_looked_into_on_every_call():
    formula = PLAIN.compile("v_i v_i v_j v_j")
    assert formula(v=np.array([1.0, 2.0], object)) == 25
    refused(formula, "real numbers", v=np.array([1.0, "3"], object))
    assert formula(v=[Fraction(np.int64(10**10)), 0]) == 10**40
    assert PLAIN.compile("sqrt(x)")(x=Fraction(2, 10**400)) == pytest.approx(2**0.5 * 1e-200, abs=0)
