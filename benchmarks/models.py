"""Time and memory from a model to two corrections. Each row is a first call, in a fresh process.

python benchmarks/models.py
"""

import json
import resource
import subprocess
import sys
import time

import numpy as np
from peers import einsum_peer
from scipy import sparse
from timing import header, row

import tensorlap as tl


def logistic_data(rows, d):
    random = np.random.default_rng(0)
    X = random.normal(size=(rows, d))
    return X, random.binomial(1, 1 / (1 + np.exp(-X @ random.normal(size=d) / np.sqrt(d))))


def jax_energy(rows, d):
    """Minus the log posterior, with JAX's own start-up already paid."""
    import jax

    jax.numpy.zeros(1).block_until_ready()
    X, y = logistic_data(rows, d)
    return lambda beta: jax.numpy.sum(jax.nn.softplus(X @ beta) - y * (X @ beta)) + beta @ beta / 2


def nested_jacfwd(rows, d, jit):
    """The peer is given the mode and the merged diagrams for nothing."""
    import jax

    jax.config.update("jax_enable_x64", True)
    energy = jax_energy(rows, d)
    mode = tl.laplace(tl.glm(*logistic_data(rows, d), prior_precision=1), corrections=0).mode
    expansion = tl.load("exact_mode").expand("log1 + log2")

    def work():
        derivative, h = jax.jacfwd(energy), {}
        for order in range(2, 7):
            derivative = jax.jacfwd(derivative)
            h[order] = np.asarray((jax.jit(derivative) if jit else derivative)(mode))
        return einsum_peer(expansion, {"h": h})(h=h)

    return work


def on_demand(rows, d):
    energy = jax_energy(rows, d)
    mode = tl.laplace(tl.glm(*logistic_data(rows, d), prior_precision=1), corrections=0).mode
    return lambda: tl.load("exact_mode").compile("log1 + log2")(h=tl.derivatives(energy, mode))


def from_jax(rows, d):
    energy, laplace = jax_energy(rows, d), tl.laplace
    return lambda: sum(laplace(lambda beta: -energy(beta), np.zeros(d)).terms[1:])


def from_glm(rows, d):
    data, laplace = logistic_data(rows, d), tl.laplace
    return lambda: sum(laplace(tl.glm(*data, prior_precision=1)).terms[1:])


def random_intercepts(groups, dense):
    random = np.random.default_rng(0)
    group = np.repeat(np.arange(groups), random.integers(4, 13, groups))
    y = random.binomial(1, 1 / (1 + np.exp(-random.normal(size=groups)[group])))
    Z = sparse.csr_array((np.ones(len(y)), (np.arange(len(y)), group)))
    Z, laplace = Z.toarray() if dense else Z, tl.laplace
    return lambda: sum(laplace(tl.glm(Z, y, prior_precision=1)).terms[1:])


CASES = {
    "Nested `jax.jacfwd` and opt_einsum, N = 200, d = 10": (nested_jacfwd, 200, 10, False),
    "The same under `jax.jit`": (nested_jacfwd, 200, 10, True),
    "`tl.derivatives` and a compiled formula, N = 200, d = 10": (on_demand, 200, 10),
    "`tl.laplace` of a JAX function, N = 200, d = 10": (from_jax, 200, 10),
    "`tl.laplace` of a JAX function, N = 200, d = 30": (from_jax, 200, 30),
    "`tl.glm`, N = 200, d = 30": (from_glm, 200, 30),
    "`tl.glm`, N = 5,000, d = 100": (from_glm, 5000, 100),
    "`tl.glm`, 2,000 random intercepts, dense indicators": (random_intercepts, 2000, True),
    "`tl.glm`, 2,000 random intercepts, sparse": (random_intercepts, 2000, False),
    "`tl.glm`, 20,000 random intercepts, sparse": (random_intercepts, 20_000, False),
    "`tl.glm`, 200,000 random intercepts, sparse": (random_intercepts, 200_000, False),
}


def measure(name):
    prepare, *arguments = CASES[name]
    work = prepare(*arguments)
    start = time.perf_counter()
    value = float(work())
    seconds = time.perf_counter() - start
    print(json.dumps([seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024, value]))


def main():
    header("Work", "Seconds", "Peak memory", "Sum of the corrections")
    for name in CASES:
        child = subprocess.run([sys.executable, __file__, name], stdout=subprocess.PIPE, check=True)
        seconds, peak, value = json.loads(child.stdout)
        row(name, f"{seconds:.2f}", f"{peak / 1e9:.2f} GB", f"{value:.9f}")


if __name__ == "__main__":
    measure(sys.argv[1]) if len(sys.argv) > 1 else main()
