"""How accurate `tl.laplace` is, and how honest its `error`, against quadrature.

python benchmarks/accuracy.py [--seed 4] [--all]
"""

import argparse
import warnings
from collections.abc import Callable, Iterator
from itertools import chain, product
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import betaln, gammaln
from scipy import integrate, optimize, special, stats

import tensorlap as tl

FAMILIES = ("logit", "probit", "poisson", "negative_binomial")
SIZE = 2.5


class Problem(NamedTuple):
    name: str
    fit: tl.Fit
    truth: float
    #: How far the quadrature moved when its grid was coarsened.
    doubt: float


def on_grid(log_density: Callable, d: int) -> tuple[float, float]:
    """The trapezoid rule on a stretched grid. `log_density` takes points as rows."""
    best = optimize.minimize(lambda x: -float(log_density(x[None])[0]), np.full(d, 0.1))
    # The optimiser's own inverse Hessian can be far off, which would waste the grid.
    steps = 1e-4 * np.eye(d)
    corners = [(a * b, best.x + a * steps[:, None] + b * steps) for a in (1, -1) for b in (1, -1)]
    hessian = (
        -sum(sign * np.asarray(log_density(x.reshape(-1, d))) for sign, x in corners).reshape(d, d) / 4e-8
    )
    curvatures, axes = np.linalg.eigh(hessian)
    root = axes / np.sqrt(np.abs(curvatures))

    def rule(count: int) -> float:
        end = {1: 16, 2: 7, 3: 3.8}[d]
        t, step = np.linspace(-end, end, count, retstep=True)
        grid = np.stack(np.meshgrid(*[t] * d), -1).reshape(-1, d)
        pieces = np.array_split(best.x + 2 * np.sinh(grid) @ root.T, 1 + len(grid) // 20_000)
        values = np.nan_to_num(np.concatenate([log_density(piece) for piece in pieces]), nan=-np.inf)
        return (
            special.logsumexp(values + np.log(2 * step * np.cosh(grid)).sum(1)) + np.linalg.slogdet(root)[1]
        )

    count = {1: 20_000, 2: 500, 3: 64}[d]
    fine = rule(count)
    return fine, abs(fine - rule(3 * count // 4))


def log_likelihood(family: str, y: np.ndarray, eta: np.ndarray) -> np.ndarray:
    if family == "poisson":
        return y * eta - np.exp(eta) - special.gammaln(y + 1)
    if family == "negative_binomial":
        at_half = stats.nbinom.logpmf(y, SIZE, 0.5) + (y + SIZE) * np.log(2)
        return at_half + y * (eta - np.log(SIZE)) - (y + SIZE) * np.logaddexp(0, eta - np.log(SIZE))
    return (special.log_expit if family == "logit" else special.log_ndtr)((2 * y - 1) * eta)


def draw(random: np.random.Generator, family: str, eta: np.ndarray) -> np.ndarray:
    if family == "poisson":
        return random.poisson(np.exp(eta))
    if family == "negative_binomial":
        return random.negative_binomial(SIZE, SIZE / (SIZE + np.exp(eta)))
    return random.binomial(1, (special.expit if family == "logit" else special.ndtr)(eta))


def glm_fit(family: str, X: np.ndarray, y: np.ndarray, **rest: object) -> tl.Fit:
    if family in ("logit", "probit"):
        return tl.laplace(tl.glm(X, y, "binomial", link=family, **rest))
    return tl.laplace(tl.glm(X, y, family, size=None if family == "poisson" else SIZE, **rest))


def regression(random: np.random.Generator, family: str, d: int, rows: int) -> Problem:
    X = np.column_stack([np.ones(rows), random.normal(0.3, 1, (rows, d - 1))])
    y, sd = draw(random, family, X @ random.normal(0, 0.7, d)), random.choice([1.0, 3.0, 10.0])

    def log_density(beta: np.ndarray) -> np.ndarray:
        return log_likelihood(family, y, beta @ X.T).sum(1) + stats.norm.logpdf(beta, 0, sd).sum(1)

    fit = glm_fit(family, X, y, prior_precision=sd**-2)
    return Problem(
        f"regression: {family}, d = {d}, N = {rows}, prior sd {sd:g}", fit, *on_grid(log_density, d)
    )


def random_intercepts(random: np.random.Generator, family: str, size: int, sd: float) -> Problem:
    offset = random.normal(-0.5, 0.5, (30, size))
    y = draw(random, family, offset + np.minimum(random.normal(0, sd, (30, 1)), 5))
    parts = [
        on_grid(
            lambda u, o=o, k=k: log_likelihood(family, k, o + u).sum(1) + stats.norm.logpdf(u[:, 0], 0, sd), 1
        )
        for o, k in zip(offset, y)
    ]
    Z = np.repeat(np.eye(30), size, axis=0)
    fit = glm_fit(family, Z, y.ravel(), offset=offset.ravel(), prior_precision=sd**-2)
    return Problem(f"random intercepts: {family}, 30 of size {size}, sd {sd:g}", fit, *np.sum(parts, axis=0))


def bounded(random: np.random.Generator, n: int) -> Iterator[Problem]:
    """Densities whose support ends, with the limits that adaptive quadrature needs."""
    a, b = n * random.uniform(0.3, 1, 2)
    for name, log_density, start, end in [
        ("gamma", lambda x: a * jnp.log(x) - a * (x - 1), 1.0, np.inf),
        ("inverse gamma", lambda x: -(a + 2) * jnp.log(x) - a * (1 / x - 1), 1.0, np.inf),
        ("beta", lambda x: a * jnp.log(x) + b * jnp.log1p(-x) - betaln(a, b), a / (a + b), 1),
        ("truncated normal", lambda x: jnp.where(x > 0, -a / 4 * (x - 1) ** 2, -jnp.inf), 1.0, np.inf),
    ]:
        density = jax.jit(lambda x, f=log_density: jnp.exp(f(x)))
        halves = [
            integrate.quad(density, *half, epsabs=0, epsrel=1e-12) for half in ((0, start), (start, end))
        ]
        total, doubt = np.sum(halves, axis=0)
        yield Problem(
            f"bounded: {name}, n = {n}", tl.laplace(log_density, start), np.log(total), doubt / total
        )


def densities(random: np.random.Generator, n: int) -> list[tuple[str, Callable, list[int]]]:
    x, heavy, times = random.normal(size=n), random.standard_t(2, n), random.gamma(2, size=n)
    decay = np.exp(-times) + 0.2 * x
    bend, gap = random.uniform(1, 3) / np.sqrt(n), random.uniform(1, 8)
    mixed = x + random.choice([-1, 1], n)

    def normal_sample(p: jax.Array) -> jax.Array:
        return -jnp.sum(p[1] + (x - p[0]) ** 2 / 2 * jnp.exp(-2 * p[1])) - p @ p / 50

    def student_sample(p: jax.Array) -> jax.Array:
        return -jnp.sum(p[1] + 2.5 * jnp.log1p(((heavy - p[0]) * jnp.exp(-p[1])) ** 2 / 4)) - p @ p / 50

    def gamma_sample(p: jax.Array) -> jax.Array:
        shape = jnp.exp(p[0])
        return jnp.sum(shape * (p[1] + np.log(times)) - jnp.exp(p[1]) * times - gammaln(shape)) - p @ p / 8

    def weibull(p: jax.Array) -> jax.Array:
        power = jnp.exp(p[0]) * (np.log(times) - p[1])
        return jnp.sum(p[0] + power - jnp.exp(power)) - p @ p / 8

    def curve(p: jax.Array) -> jax.Array:
        return -jnp.sum((decay - p[0] * jnp.exp(-jnp.exp(p[1]) * times)) ** 2) / 0.08 - p @ p / 2

    def mixture(p: jax.Array) -> jax.Array:
        return jnp.sum(jnp.logaddexp(-((mixed - p[0]) ** 2) / 2, -((mixed - p[1]) ** 2) / 2)) - p @ p / 8

    return [
        ("Cauchy location", lambda p: -jnp.sum(jnp.log1p((heavy - p[0]) ** 2)), [0]),
        ("Student density", lambda p: -(n + 1) / 2 * jnp.log1p(p[0] ** 2 / n), [1]),
        ("two bumps", lambda p: jnp.logaddexp(-(p[0] ** 2) / 2, -((p[0] - gap) ** 2) / 2 - np.log(n)), [0]),
        ("normal mean and log sd", normal_sample, [0, 0]),
        ("t location and log scale", student_sample, [0, 0]),
        ("gamma shape and rate", gamma_sample, [0, 0]),
        ("Weibull", weibull, [0, 0]),
        ("exponential decay curve", curve, [1, 0]),
        ("banana", lambda p: -(p[0] ** 2) / 2 - (p[1] - bend * p[0] ** 2) ** 2 / 2 - p[1] ** 2 / 8, [1, 1]),
        ("mixture with two labellings", mixture, [-1, 1]),
    ]


def unbounded(random: np.random.Generator, n: int) -> Iterator[Problem]:
    for name, log_density, start in densities(random, n):
        truth = on_grid(jax.jit(jax.vmap(log_density)), len(start))
        yield Problem(f"other: {name}, n = {n}", tl.laplace(log_density, start), *truth)


def saturated(random: np.random.Generator, family: str, d: int, count: int) -> Problem:
    """As many rows as parameters, and a flat prior. Each row's integral is known."""
    X, y = random.normal(size=(d, d)) + 0.5, 1 + random.poisson(count, d)
    if family == "binomial":
        trials = y + 1 + random.poisson(count * random.uniform(0.3, 3), d)
        model, rows = tl.glm(X, y, trials=trials), np.log(trials / y / (trials - y))
    else:
        size = None if family == "poisson" else random.choice([1, 2, 5, 20])
        model, rows = tl.glm(X, y, family, size=size), -np.log(y)
    truth = rows.sum() - np.linalg.slogdet(X)[1]
    return Problem(f"saturated: {family}, d = {d}, counts near {count}", tl.laplace(model), truth, 0)


def joined(random: np.random.Generator, family: str, d: int, size: int, is_chain: bool) -> Problem:
    """Groups that share an intercept, or follow an autoregression. Either is a nest of single integrals."""
    sd, rho, groups = random.choice([0.5, 1, 2]), random.uniform(0.3, 0.9), d if is_chain else d - 1
    offset = random.normal(0, 0.5, (groups, size))
    y = draw(random, family, offset + np.minimum(random.normal(0, sd, (groups, 1)), 3))
    X, precision = np.repeat(np.eye(groups), size, axis=0), np.eye(d) / sd**2
    if is_chain:
        precision = np.linalg.inv(sd**2 * rho ** np.abs(np.subtract.outer(range(d), range(d))))
    else:
        X = np.column_stack([X, np.ones(len(X))])

    def rule(count: int) -> float:
        u, step = np.linspace(-9 * sd - 4, 9 * sd + 4, count, retstep=True)
        logs = log_likelihood(family, y[..., None], offset[..., None] + u).sum(axis=1)
        total, rows = logs.max(axis=1).sum(), np.exp(logs - logs.max(axis=1, keepdims=True))
        slope, spread = (rho, sd * np.sqrt(1 - rho**2)) if is_chain else (1, sd)
        kernel, mass = step * stats.norm.pdf(u, slope * u[:, None], spread), step * stats.norm.pdf(u, 0, sd)
        for each in rows:
            mass = (mass * each) @ kernel if is_chain else mass * (kernel @ each)
            total, mass = total + np.log(mass.sum()), mass / mass.sum()
        return total

    fit = glm_fit(family, X, y.ravel(), offset=offset.ravel(), prior_precision=precision)
    kind = "autoregression" if is_chain else "shared intercept"
    name = f"{kind}: {family}, d = {d}, groups of {size}, sd {sd:g}"
    return Problem(name, fit, fine := rule(1600), abs(fine - rule(1200)))


def _student(x: jax.Array, A: jax.Array, n: jax.Array) -> jax.Array:
    return -jnp.sum((n + 1) / 2 * jnp.log1p((A @ x) ** 2 / n))


def _gamma(x: jax.Array, A: jax.Array, n: jax.Array) -> jax.Array:
    return jnp.sum(n * jnp.log1p(A @ x) - n * (A @ x))


def _wall(x: jax.Array, A: jax.Array, n: jax.Array) -> jax.Array:
    return jnp.where((A @ x)[0] < jnp.log(n[0]), -jnp.sum((A @ x) ** 2) / 2, -jnp.inf)


def _funnel(x: jax.Array, A: jax.Array, n: jax.Array) -> jax.Array:
    u = A @ x
    return -n[0] * u[0] ** 2 / 2 - jnp.sum(u[1:] ** 2 * jnp.exp(-u[0]) + u[0]) / 2


def mixed_up(random: np.random.Generator, d: int, typical: int) -> Iterator[Problem]:
    """JAX functions whose integrals are known, in coordinates that hide their structure."""
    n, normal = typical * random.uniform(0.7, 1.5, d), d / 2 * np.log(2 * np.pi)
    for function, truth in [
        (_student, np.sum(np.log(n) / 2 + special.betaln(n / 2, 0.5))),
        (_gamma, np.sum(special.gammaln(n + 1) + n - (n + 1) * np.log(n))),
        (_wall, normal + special.log_ndtr(np.log(n[0]))),
        (_funnel, normal - np.log(n[0]) / 2),
    ]:
        A = random.normal(size=(d, d))
        fit = tl.laplace(function, np.zeros(d), args=(A, n))
        name = f"mixed up: {function.__name__[1:]}, d = {d}, n near {typical}"
        yield Problem(name, fit, truth - np.linalg.slogdet(A)[1], 0)


def large_problems(random: np.random.Generator) -> Iterator[Problem]:
    for d in (4, 8, 16, 28, 40):
        for family in ("binomial", "poisson", "negative_binomial"):
            for count in (2, 6, 15, 50):
                yield saturated(random, family, d, count)
        for family, size, is_chain in product(FAMILIES, (2, 6, 25), (False, True)):
            yield joined(random, family, d, size, is_chain)
    for d, typical in product((4, 12, 40), (4, 12, 40, 120)):
        yield from mixed_up(random, d, typical)


def small_problems(random: np.random.Generator) -> Iterator[Problem]:
    for family in FAMILIES:
        for d, sizes in ((1, (2, 6, 20, 80, 400)), (2, (4, 10, 30, 100, 400)), (3, (6, 15, 40, 150))):
            for rows in sizes:
                yield regression(random, family, d, rows)
        for size, sd in ((2, 4), (5, 2), (5, 0.7), (30, 1)):
            yield random_intercepts(random, family, size, sd)
    for n in (3, 12, 60, 300):
        yield from bounded(random, n)
        yield from unbounded(random, n)


class Result(NamedTuple):
    name: str
    method: str
    plain: float
    default: float
    estimate: float
    doubt: float

    @property
    def covered(self) -> bool:
        return self.default <= self.estimate

    def __str__(self) -> str:
        numbers = "".join(f"{number:10.1e}" for number in self[2:])
        return f"{self.name:<60}{self.method:>11}{numbers}{'' if self.covered else '  not covered'}"


def summary(name: str, results: list[Result]) -> str:
    def gains(settling: bool) -> np.ndarray:
        chosen = [result for result in results if (result.method == "series") == settling]
        return np.array([result.plain / max(result.default, 1e-16) for result in chosen])

    slack = np.median([result.estimate / max(result.default, 1e-16) for result in results])
    covered, series, others = sum(result.covered for result in results), gains(True), gains(False)
    cells = [name, len(results), covered, f"{slack:.1f}", len(series), f"{np.median(series):.0f}"]
    cells += [len(others), np.sum(others >= 10), sum(result.default > result.plain for result in results)]
    return f"| {' | '.join(map(str, cells))} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=5)
    parser.add_argument(
        "--all", action="store_true", help="list every problem, not only those that went badly"
    )
    parser.add_argument("--only", nargs="+", choices=["small", "large"])
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    results = []
    print(f"{'':<60}{'method':>11}{'plain':>10}{'default':>10}{'`error`':>10}{'grid':>10}")
    with jax.enable_x64(True):
        small, large = (np.random.default_rng(options.seed) for _ in range(2))
        parts = {"small": small_problems(small), "large": large_problems(large)}
        for name, fit, truth, doubt in chain(*(parts[part] for part in options.only or parts)):
            plain, default = abs(fit.terms[0] - truth), abs(fit.log_integral - truth)
            results.append(Result(name, fit.method, plain, default, fit.error, doubt))
            if options.all or not results[-1].covered or default > plain:
                print(results[-1], flush=True)
    print("\n| Kind | Problems | Covered | Slack | Settling | Gain | Not settling | Tenfold | Worse |")
    print("|---" * 9 + "|")
    for kind in dict.fromkeys(result.name.partition(":")[0] for result in results):
        print(summary(kind, [result for result in results if result.name.startswith(kind)]))
    print(summary("all", results))
    print(f"\nThe quadrature's own error is at most {max(result.doubt for result in results):.0e}.")


if __name__ == "__main__":
    main()
