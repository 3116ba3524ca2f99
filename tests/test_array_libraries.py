"""JAX, PyTorch, pickles, threads and Dask."""

import pickle
import runpy
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from random import Random

import jax
import numpy as np
import pytest
from oracles import floats, random_function
from random_formulas import DECLARATIONS, Generator, random_data

import tensorlap as tl

A2 = tl.load("laplace").compile("a2")
H = floats(random_function(Random(0), 3, range(1, 7)))
EXPECTED = A2(h=H, n=5)


@pytest.fixture(params=["jax", "torch"])
def convert(request):
    if request.param == "torch":
        yield pytest.importorskip("torch").tensor
    else:
        with jax.enable_x64(True):
            yield jax.numpy.asarray


def test_arrays_stay_in_their_library(convert):
    h = {k: convert(array) for k, array in H.items()}
    for inputs in (h, H | {3: h[3]}, h | {4: convert(np.stack([H[4]] * 5))}):
        result = A2(h=inputs, n=5)
        assert type(result) is type(h[3])
        np.testing.assert_allclose(result, EXPECTED, rtol=1e-12)
    single = A2(h={k: convert(array.astype(np.float32)) for k, array in H.items()}, n=5)
    assert np.asarray(single).dtype == np.float32
    with pytest.raises(tl.TensorlapError, match="negative definite"):
        A2(h=h | {2: -h[2]}, n=5)


@pytest.mark.parametrize("seed", range(12))
def test_random_formulas_agree_with_numpy(convert, seed):
    random = Random(seed)
    text, _ = Generator(random).expression(["i", "j"][: seed % 3], 1)
    data = {
        name: floats(x) if name == "h" else np.asarray(x).astype(float)
        for name, x in random_data(random, 2).items()
    }
    formula = tl.parse(DECLARATIONS).compile(f"({text}) x")
    np.testing.assert_allclose(formula(**jax.tree.map(convert, data)), formula(**data), rtol=1e-9, atol=1e-12)


def test_factored_inputs_are_sliced_there_too(convert):
    random = np.random.default_rng(0)
    X, w = random.normal(size=(60, 8)), random.uniform(0.1, 1, 60)
    small = tl.load("laplace").compile("a1", memory_limit=25_000)
    h = dict.fromkeys(range(2, 5), tl.Factored(convert(X), convert(w)))
    assert "loop" in small.explain(h=h)
    np.testing.assert_allclose(small(h=h), small(h=dict.fromkeys(h, tl.Factored(X, w))))


def along(t, convert=np.asarray):
    return A2(h={k: convert(array) * (1 + t / k) for k, array in H.items()}, n=5)


SLOPE = (along(1e-6) - along(-1e-6)) / 2e-6


def test_jit_grad_and_vmap_pass_through():
    with jax.enable_x64(True):

        def traced(t):
            return along(t, jax.numpy.asarray)

        assert jax.jit(traced)(0.0) == pytest.approx(EXPECTED)
        assert jax.grad(traced)(0.0) == pytest.approx(SLOPE, rel=1e-6)
        np.testing.assert_allclose(jax.vmap(traced)(np.array([0.0, 1.0])), [EXPECTED, along(1.0)])
        assert jax.jit(lambda n: A2(h=H, n=n))(5.0) == pytest.approx(EXPECTED)


def test_autograd_passes_through():
    torch = pytest.importorskip("torch")
    t = torch.zeros((), dtype=torch.float64, requires_grad=True)
    along(t, torch.tensor).backward()
    assert t.grad.item() == pytest.approx(SLOPE, rel=1e-6)


def test_a_pickle_runs_in_a_process_that_imports_neither_library():
    code = """
import pickle, sys
formula, h = pickle.load(sys.stdin.buffer)
print(formula(h=h, n=5), {"jax", "torch", "scipy", "networkx"} & set(sys.modules))
"""
    output = subprocess.run(
        [sys.executable, "-c", code], input=pickle.dumps((A2, H)), capture_output=True, check=True
    )
    value, imported = output.stdout.split()
    assert float(value) == pytest.approx(EXPECTED)
    assert imported == b"set()"


def test_threads_share_one_formula():
    formula = pickle.loads(pickle.dumps(A2))
    problems = [floats(random_function(Random(seed), 1 + seed % 4, range(1, 7))) for seed in range(8)] * 20
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda h: formula(h=h, n=5), problems))
    np.testing.assert_allclose(results, [A2(h=h, n=5) for h in problems], rtol=1e-12)


def test_the_dask_example():
    example = runpy.run_path(
        str(Path(__file__).parents[1] / "examples" / "dask_batch.py"), run_name="example"
    )
    shapes = np.linspace(3, 50, 1000)
    # Stirling's series: the integrand exp(shape x - e^x) has these two corrections.
    np.testing.assert_allclose(example["corrections"](shapes), 1 / (12 * shapes) + 1 / (288 * shapes**2))


def test_precision_and_batches_are_as_in_numpy(convert):
    assert np.asarray(A2(h=H, n=convert(np.float32(5)))).dtype == np.float64
    assert A2(h={k: convert(np.zeros((0, *array.shape))) for k, array in H.items()}, n=5).shape == (0,)
    shared, _ = tl.parse("tensor A_ij, v_i").compile("A_ij", "v_i")(
        A=convert(np.eye(2)), v=convert(np.ones((3, 2)))
    )
    assert not np.shares_memory(np.asarray(shared)[0], np.asarray(shared)[1])


def test_a_factored_tensor_is_an_argument_of_jit():
    h = dict.fromkeys(range(1, 7), tl.Factored(np.array([[1.0, 0], [1, 2], [0, 1]]), np.ones(3)))
    assert jax.jit(lambda h: A2(h=h, n=5))(h) == pytest.approx(A2(h=h, n=5), rel=1e-4)


def test_derivatives_on_demand_are_held_to_an_assumed_mode():
    log1 = tl.load("exact_mode").compile("log1")
    assert log1(h=tl.derivatives(lambda x: (jax.numpy.exp(x) - x).sum(), [1e-9])) == pytest.approx(1 / 12)
    with pytest.raises(tl.TensorlapError, match="assumed to be 0"):
        log1(h=tl.derivatives(lambda x: (jax.numpy.exp(x) - x).sum(), [0.3]))
