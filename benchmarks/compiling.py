"""What compiling costs `tl.laplace`: for a second data set, a long program and many parameters.

python benchmarks/compiling.py

Each part runs in a fresh process.
"""

import resource
import subprocess
import sys
import time
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

import tensorlap as tl

laplace = tl.laplace
TRUE = np.array([0.1, -0.7, -0.1, -0.9, -2.5, -2.5, 0.7, 0.0])


def timed(work):
    start = time.perf_counter()
    return work(), time.perf_counter() - start


def logistic(beta, X, y):
    return jnp.sum(y * (X @ beta) - jax.nn.softplus(X @ beta)) - beta @ beta / 8


def peak_gigabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def wide():
    random = np.random.default_rng(0)
    X = random.normal(size=(2000, 200)) / 7
    y = random.binomial(1, 1 / (1 + np.exp(-X @ random.normal(size=200) / 2)))
    report, seconds = timed(lambda: str(laplace(logistic, np.zeros(200), args=(X, y))))
    print(f"Logistic, 2000 by 200: {seconds:.2f} s, {peak_gigabytes():.2f} GB\n{report}")
    closed = laplace(tl.glm(X, y, prior_precision=0.25))
    print(f"From closed forms: {closed.log_integral + 100 * np.log(8 * np.pi):.6f} ± {closed.error:.1e}")


def second():
    def fit(seed):
        random = np.random.default_rng(seed)
        X = random.normal(size=(100, 4))
        y = random.binomial(1, 1 / (1 + np.exp(-X @ [0.5, -0.5, 0.2, 0])))
        return timed(lambda: laplace(logistic, np.zeros(4), args=(X, y)))[1]

    jnp.zeros(1).block_until_ready()
    first, later = fit(0), np.median([fit(seed) for seed in range(1, 21)])
    print(f"Logistic, 100 by 4: first {first:.2f} s, later {1e3 * later:.1f} ms, ratio {first / later:.0f}")


def path(rates, crowding, first):
    """Predators and prey, by 100 Runge-Kutta steps. Gives the logarithms of twenty counts of each."""
    (a, b, c, d), (e, f) = rates, crowding

    def rate(u):
        return u * jnp.array([a - b * u[1] - e * u[0], d * u[0] - c - f * u[1]])

    def step(u, _, h=0.15):
        k1 = rate(u)
        k2 = rate(u + h / 2 * k1)
        k3 = rate(u + h / 2 * k2)
        u = u + h / 6 * (k1 + 2 * k2 + 2 * k3 + rate(u + h * k3))
        return u, u

    return jnp.log(jax.lax.scan(step, first, length=100)[1][4::5])


def with_noise(theta, y):
    """Four rates, two starting values and two noise levels."""
    misses = (y - path(jnp.exp(theta[:4]), (0, 0), jnp.exp(theta[6:]))) * jnp.exp(-theta[4:6])
    return -jnp.sum(misses**2 / 2 + theta[4:6]) - 2 * jnp.sum((theta - TRUE) ** 2)


def with_crowding(theta, y):
    """Two crowding rates in place of the noise levels. The data say little of them, so it bends."""
    misses = (y - path(*jnp.split(jnp.exp(theta), [4, 6]))) / 0.1
    return -jnp.sum(misses**2) / 2 - 2 * jnp.sum((theta - TRUE) ** 2)


def counts(model):
    rates, crowding, first = np.split(np.exp(TRUE), [4, 6])
    with jax.enable_x64(True):
        exact = np.asarray(path(rates, crowding * (model is with_crowding), first))
    return exact + np.random.default_rng(0).normal(0, 0.1, exact.shape)


def hessian(model):
    y = counts(model)
    with jax.enable_x64(True):
        seconds = timed(lambda: jax.jit(jax.hessian(model))(TRUE, y).block_until_ready())[1]
    print(f"Runge-Kutta {model.__name__}, compiling and running `jax.hessian`: {seconds:.2f} s")


def long(model):
    y = counts(model)
    report, seconds = timed(lambda: str(laplace(model, TRUE, args=(y,))))
    print(f"Runge-Kutta {model.__name__}, `tl.laplace`: {seconds:.2f} s, {peak_gigabytes():.2f} GB\n{report}")


if __name__ == "__main__":
    parts = [
        second,
        *(partial(part, model) for model in (with_noise, with_crowding) for part in (hessian, long)),
        wide,
    ]
    if len(sys.argv) > 1:
        parts[int(sys.argv[1])]()
    else:
        for number in range(len(parts)):
            subprocess.run([sys.executable, __file__, str(number)], check=True)
