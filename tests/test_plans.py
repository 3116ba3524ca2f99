"""How plans grow, what they say about themselves, and factored inputs. Flops are asserted, never seconds."""

import tracemalloc

import numpy as np
import pytest

import tensorlap as tl

PAPER = tl.load("laplace")
A2 = PAPER.compile("a2")
ROWS = tl.parse("""
index a, b, c in N
tensor X_ai, w_a
H_ij = sum_a X_ai X_aj
M_ab = X_ai H^ij X_bj
cubic = sum_ab w_a w_b M_ab^3
smooth = sum_ab w_a w_b exp(M_ab)
triangle = sum_abc exp(M_ab) exp(M_bc) exp(M_ca) w_a
""")


def factored(rows, d, batch=()):
    random = np.random.default_rng(0)
    X = random.normal(size=(*batch, rows, d))
    return {k: tl.Factored(X, random.uniform(0.1, 1, (*batch, rows)) / rows) for k in range(1, 7)}


def dense(h):
    return {
        k: np.einsum(
            t.w, [..., 0], *[x for i in range(k) for x in (t.X, [..., 0, i + 1])], [..., *range(1, k + 1)]
        )
        for k, t in h.items()
    }


def rows(count, d):
    random = np.random.default_rng(0)
    return {"X": random.normal(size=(count, d)), "w": random.normal(size=count)}


def placeholders(d):
    return {k: np.broadcast_to(0.0, (d,) * k) for k in range(1, 7)}


@pytest.mark.parametrize(
    ("count", "d", "batch"), [(30, 4, ()), (7, 6, ()), (5, 1, (50,)), (9, 3, (2, 20)), (12, 5, (30,))]
)
def test_factored_inputs_agree_with_dense_ones(count, d, batch):
    h = factored(count, d, batch)
    terms = PAPER.compile("a1", "a2", "lambda2")
    expected = terms(h=dense(h), n=3)
    np.testing.assert_allclose(terms(h=h, n=3), expected, rtol=1e-7)
    np.testing.assert_allclose(terms(h=h | dense({2: h[2], 4: h[4]}), n=3), expected, rtol=1e-7)


def test_zero_weights_pad_a_cluster():
    h = factored(6, 2)
    padded = {
        k: tl.Factored(np.vstack([t.X, np.ones((3, 2))]), np.append(t.w, [0, 0, 0])) for k, t in h.items()
    }
    assert A2(h=padded, n=2) == pytest.approx(A2(h=h, n=2))


def test_bad_factors_are_named():
    h = factored(6, 2)
    for tensor, cause in (
        (tl.Factored(h[3].X, np.ones(5)), r"`h\[3\].w` has shape \(5,\)"),
        (tl.Factored(np.ones((6, 3)), np.ones(6)), r"`h\[3\].X` has shape \(6, 3\)"),
        (tl.Factored(h[3].X, np.full(6, np.nan)), r"`h\[3\].w` holds NaN"),
    ):
        with pytest.raises(tl.TensorlapError, match=cause):
            A2(h=h | {3: tensor}, n=2)


def test_traces_come_first():
    assert A2.explain(h=placeholders(30), n=2).flops < 30**6


def test_outputs_share_their_work():
    flops = [PAPER.compile(*names).explain(h=placeholders(8), n=2).flops for names in (["a2"], ["a1", "a2"])]
    assert flops[1] < 1.01 * flops[0]


def test_flops_are_counted():
    plan = tl.parse("tensor A_ij, B_ij").compile("A_ij B_jk").explain(A=np.eye(50), B=np.eye(50))
    assert 2 * 50**3 <= plan.flops <= 2.1 * 50**3
    assert f"{plan.flops:,} flops" in plan


def test_work_is_linear_in_the_rows_when_they_are_many():
    for flops in (
        lambda count: A2.explain(h=factored(count, 20), n=2).flops,
        lambda count: ROWS.compile("cubic").explain(**rows(count, 20)).flops,
    ):
        assert flops(200_000) < 10.5 * flops(20_000)


def test_row_space_is_used_when_the_dimension_is_high():
    assert ROWS.compile("cubic").explain(**rows(400, 300)).flops < 400 * 300**3 / 10


def measured_peak(formula, **inputs):
    formula(**inputs)
    tracemalloc.start()
    result = formula(**inputs)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return result, peak


@pytest.mark.parametrize("limit", [600_000, 3_000_000, 2**30])
@pytest.mark.parametrize("name", ["cubic", "smooth", "triangle"])
def test_memory_limit_is_met_by_slicing(name, limit):
    inputs = rows(401, 30)
    X, w = inputs.values()
    M = X @ np.linalg.inv(X.T @ X) @ X.T
    expected = {
        "cubic": w @ M**3 @ w,
        "smooth": w @ np.exp(M) @ w,
        "triangle": np.diag(np.linalg.matrix_power(np.exp(M), 3)) @ w,
    }
    formula = ROWS.compile(name, memory_limit=limit)
    result, peak = measured_peak(formula, **inputs)
    assert result == pytest.approx(expected[name])
    assert peak <= limit
    assert 0.3 < peak / formula.explain(**inputs).peak_bytes < 1.2


@pytest.mark.parametrize("h", [factored(600, 24), dense(factored(8, 3, (3000,)))], ids=["factored", "batch"])
def test_the_laplace_terms_fit_a_small_limit(h):
    formula = PAPER.compile("a2", memory_limit=2_000_000, validate=False)
    result, peak = measured_peak(formula, h=h, n=2)
    np.testing.assert_allclose(result, A2(h=h, n=2), rtol=1e-7)
    assert peak <= 2_000_000
    assert 0.3 < peak / formula.explain(h=h, n=2).peak_bytes < 1.2


def test_what_cannot_fit_is_refused_with_its_size_and_the_remedy():
    with pytest.raises(tl.TensorlapError, match=r"about \d+ GB.*memory_limit is 1.07 GB.*Pass memory_limit="):
        ROWS.compile("M")(**rows(100_000, 2))


def test_work_on_shared_inputs_is_done_once():
    h = factored(3000, 60)
    formula = PAPER.compile("lambda2")
    assert formula.explain(h=h, n=np.arange(1.0, 21)).flops < 1.01 * formula.explain(h=h, n=3).flops
    distances = tl.parse("tensor S_ij symmetric, v_i").compile("v_i S^ij v_j")
    v = np.random.default_rng(0).normal(size=(3000, 200))
    result, peak = measured_peak(distances, S=2 * np.eye(200), v=v)
    np.testing.assert_allclose(result, (v**2).sum(axis=1) / 2)
    assert peak < 4 * v.nbytes


def test_a_bracket_of_products_is_never_formed():
    inputs = rows(50_000, 5)
    X, w = inputs.values()
    residuals = ROWS.compile("sum_b (delta_ab - M_ab) w_b")
    assert residuals.explain(**inputs).flops < 200 * 50_000 * 5
    np.testing.assert_allclose(residuals(**inputs), w - X @ np.linalg.lstsq(X, w)[0], atol=1e-10)
    cumulants = {
        f"kappa{r}": {k: np.broadcast_to(0.0, (30,) * (r + k)) for k in range(5 - r)} for r in (2, 3, 4)
    }
    assert tl.load("lawley").compile("epsilon").explain(**cumulants).flops < 20 * 30**5


def test_a_long_chain_is_applied_to_its_vector():
    chain = " ".join(f"A_{{i{k} i{k + 1}}}" for k in range(100))
    formula = tl.parse("tensor A_ij, v_i").compile(chain + " v_i100")
    assert formula.explain(A=np.eye(300), v=np.ones(300)).flops < 300 * 300**2


@pytest.mark.parametrize("limit", [400_000, 2**30])
def test_a_symmetric_sum_over_rows_is_made_from_distinct_entries(limit):
    h = factored(3000, 6)
    terms = PAPER.compile("a1", "a2", memory_limit=limit)
    assert "distinct products" in terms.explain(h=h, n=3)
    np.testing.assert_allclose(terms(h=h, n=3), terms(h=dense(h), n=3), rtol=1e-9)
    X, w = rows(3000, 5).values()
    fifth = tl.parse("index a in N\ntensor Z_ia, w_a").compile("sum_a w_a Z_ia Z_ja Z_ka Z_la Z_ma")
    np.testing.assert_allclose(fifth(Z=X.T, w=w), dense({5: tl.Factored(X, w)})[5], rtol=1e-9)


def test_batches_of_larger_matrices():
    A, T = (np.random.default_rng(0).normal(size=(300, *[8] * rank)) for rank in (2, 3))
    formula = tl.parse("tensor A_ij, T_ijk").compile("A_ik A_kl A_jl", "sum_kl delta_il T_ljk T_mlk")
    assert "batch axis last" in formula.explain(A=A, T=T)
    chain, stacked = formula(A=A, T=T)
    np.testing.assert_allclose(chain, A @ A @ A.mT, atol=1e-12)
    np.testing.assert_allclose(stacked, np.einsum("zijk,zmik->zijm", T, T), atol=1e-12)
