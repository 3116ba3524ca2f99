"""How close the limits of `fit.marginal` are, in posterior standard deviations, and a race against NUTS.

python benchmarks/intervals.py [conjugate] [other] [nuts]
"""

import json
import subprocess
import sys
import time
import warnings
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from accuracy import densities
from scipy import interpolate, special, stats
from timing import header, row

import tensorlap as tl

TAILS = np.array([0.005, 0.025, 0.975, 0.995])
NAMES = ["dose", "intercept", "shape", "treated"]


def conjugate_models(random):
    """For twelve observations: a name, the fit, what to take the marginal of, and its exact law."""
    y, counts = random.normal(3, 2, 12), random.multinomial(12, [0.2, 0.3, 0.5]) + 1.0
    squares = ((y - y.mean()) ** 2).sum()
    fit = tl.laplace(lambda p: -jnp.sum(p[1] + (y - p[0]) ** 2 / 2 * jnp.exp(-2 * p[1])), [0, 0])
    yield "Normal mean", fit, 0, stats.t(11, y.mean(), np.sqrt(squares / 132))
    yield "Normal variance", fit, lambda p: jnp.exp(2 * p[1]), stats.invgamma(5.5, scale=squares / 2)
    X = np.column_stack([np.ones(12), random.normal(size=(12, 2))])
    best, (residual,), *_ = np.linalg.lstsq(X, y)
    fit = tl.laplace(lambda p: -jnp.sum(p[3] + (y - X @ p[:3]) ** 2 / 2 * jnp.exp(-2 * p[3])), np.zeros(4))
    yield (
        "Regression slope",
        fit,
        1,
        stats.t(9, best[1], np.sqrt(residual / 9 * np.linalg.inv(X.T @ X)[1, 1])),
    )
    fit = tl.laplace(lambda x: counts @ jax.nn.log_softmax(jnp.append(x, 0)), [0, 0])
    share = stats.beta(counts[0], counts[1:].sum())
    yield "Dirichlet share", fit, lambda x: jax.nn.softmax(jnp.append(x, 0))[0], share
    events = random.poisson(2, 12)
    fit = tl.laplace(tl.glm(np.column_stack([np.ones(12), np.arange(12) // 6]), events, "poisson"))
    yield (
        "Ratio of Poisson rates",
        fit,
        lambda b: jnp.exp(b[1]),
        stats.betaprime(events[6:].sum(), events[:6].sum()),
    )


def conjugate():
    header("Posterior, n = 12", "Worst of the 95% and 99% limits, in % of a standard deviation")
    for name, fit, g, exact in conjugate_models(np.random.default_rng(1)):
        row(name, f"{100 * np.abs(fit.marginal(g).ppf(TAILS) - exact.ppf(TAILS)).max() / exact.std():.3f}")


def quantiles(x, log_density):
    """Also the standard deviation, from a log density on a grid."""
    fine = np.interp(np.linspace(0, len(x) - 1, 100_001), range(len(x)), x)
    floor = np.maximum(np.nan_to_num(log_density - np.nanmax(log_density), nan=-60), -60)
    weights = np.exp(interpolate.CubicSpline(x, floor)(fine)) * np.gradient(fine)
    weights /= weights.sum()
    return np.interp(TAILS, np.cumsum(weights) - weights / 2, fine), np.sqrt(
        np.cov(fine, aweights=weights, ddof=0)
    )


def other():
    random, gains = np.random.default_rng(1), []
    for n in (3, 12, 60, 300):
        for _, log_density, start in densities(random, n):
            fit, plain = tl.laplace(log_density, start), tl.laplace(log_density, start, corrections=0)
            axes = plain.mode[:, None] + plain.sd[:, None] * 2 * np.sinh(np.linspace(-5, 5, 601))
            grid = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
            with jax.enable_x64(True):
                logs = np.asarray(jax.lax.map(log_density, grid.reshape(-1, len(start)), batch_size=601))
            for k, x in enumerate(axes):
                table = np.moveaxis(np.nan_to_num(logs, nan=-np.inf).reshape(grid.shape[:-1]), k, 0)
                own = special.logsumexp(table, 1, np.gradient(axes[1 - k])) if table.ndim > 1 else table
                exact, sd = quantiles(x, own)
                limits = stats.norm.ppf(TAILS, plain.mode[k], plain.sd[k]), fit.marginal(k).ppf(TAILS)
                gains.append([np.abs(each - exact).max() / sd for each in limits])
    normal, ours = np.array(gains).T
    header(
        "Marginals",
        "Median error, normal",
        "Median error, ours",
        "Median ratio",
        "Least ratio",
        "Worst, ours",
    )
    ratios = normal / ours
    cells = (
        f"{np.median(normal):.3f}",
        f"{np.median(ours):.1e}",
        f"{np.median(ratios):.0f}",
        f"{ratios.min():.1f}",
    )
    row(str(len(ours)), *cells, f"{ours.max():.1e}")


def survival_data():
    random = np.random.default_rng(0)
    dose, treated = random.normal(size=25), np.arange(25) % 2 - 0.5
    return dose, treated, random.weibull(1.5, 25) * np.exp(1 + 0.4 * dose - 0.6 * treated)


def survival(dose, treated, times):
    import numpyro
    import numpyro.distributions as dist

    a, b, c = (numpyro.sample(name, dist.Normal(0, 3)) for name in ("intercept", "dose", "treated"))
    shape = numpyro.sample("shape", dist.LogNormal(0, 1))
    numpyro.sample("times", dist.Weibull(jnp.exp(a + b * dose + c * treated), shape), obs=times)


def survival_truth():
    """Each parameter's 95% limits and standard deviation, from a grid in NumPy."""
    dose, treated, times = survival_data()
    z = 2 * np.sinh(np.linspace(-2.2, 2.2, 49))
    axes = [0.4 + 0.18 * z, 1 + 0.18 * z, 0.3 + 0.16 * z, -0.6 + 0.3 * z]
    b, a, log_k, c = np.meshgrid(*axes, indexing="ij", sparse=True)
    logs = -(a**2 + b**2 + c**2) / 18 - log_k**2 / 2
    for x, w, t in zip(dose, treated, times):
        power = np.exp(log_k) * (np.log(t) - a - b * x - c * w)
        logs = logs + log_k + power - np.exp(power)
    weights = special.softmax(logs + sum(np.meshgrid(*[np.log(np.gradient(z))] * 4, sparse=True)))
    for k, (name, x) in enumerate(zip(NAMES, axes)):
        masses = np.moveaxis(weights, k, 0).sum(axis=(1, 2, 3))
        limits = quantiles(x, np.log(masses / np.gradient(z)))[0][1:3]
        limits, x = (np.exp(limits), np.exp(x)) if name == "shape" else (limits, x)
        yield limits, np.sqrt(np.cov(x, aweights=masses, ddof=0))


def contestant(draws):
    """A first call in this process, without imports. With no draws it is ours."""
    from numpyro.infer import MCMC, NUTS

    laplace, model, data = tl.laplace, tl.numpyro, survival_data()
    start = time.perf_counter()
    if draws:
        chain = MCMC(NUTS(survival), num_warmup=1000, num_samples=draws, progress_bar=False)
        chain.run(jax.random.key(0), *data)
        samples = np.array([chain.get_samples()[name] for name in NAMES], float)
        limits, seconds = np.quantile(samples, TAILS[1:3], axis=1).T, time.perf_counter() - start
        curves = [
            np.histogram(each, 70, np.quantile(each, [1e-4, 1 - 1e-4]), density=True) for each in samples
        ]
    else:
        fit = laplace(model(survival, *data))
        limits, seconds = np.array([each[2:] for each in fit.summary().values()]), time.perf_counter() - start
        grids = [np.linspace(*fit.marginal(name).ppf([1e-4, 1 - 1e-4]), 120) for name in NAMES]
        curves = [(fit.marginal(name).pdf(x), x) for name, x in zip(NAMES, grids)]
    print(json.dumps([seconds, limits.tolist(), [[part.tolist() for part in each] for each in curves]]))


def nuts():
    import matplotlib.pyplot as plt

    exact, sd = map(np.array, zip(*survival_truth()))
    header("Method", "Seconds", "Worst 95% limit, in standard deviations")
    curves = {}
    for draws in (0, 1000, 10_000, 100_000, 1_000_000):
        child = subprocess.run([sys.executable, __file__, str(draws)], stdout=subprocess.PIPE, check=True)
        seconds, limits, curves[draws] = json.loads(child.stdout)
        error = (np.abs(limits - exact) / sd[:, None]).max()
        row(f"NUTS, {draws:,} draws" if draws else "`fit.summary()`", f"{seconds:.1f}", f"{error:.4f}")
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "intervals"})
    figure, panels = plt.subplots(1, 4, figsize=(10, 2.6), layout="constrained")
    for panel, name, (pdf, x), histogram in zip(panels, NAMES, curves[0], curves[100_000]):
        panel.stairs(*histogram, fill=True, color="0.8", label="NUTS")
        panel.plot(x, pdf, label="fit.marginal")
        panel.set(xlabel=name, yticks=[])
    figure.legend(*panel.get_legend_handles_labels(), loc="outside upper center", ncols=2, frameon=False)
    figure.savefig(
        Path(__file__).parents[1] / "docs" / "marginals.svg", metadata={"Date": None, "Creator": None}
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for part in sys.argv[1:] or ["conjugate", "other", "nuts"]:
        contestant(int(part)) if part.isdigit() else {"conjugate": conjugate, "other": other, "nuts": nuts}[
            part
        ]()
