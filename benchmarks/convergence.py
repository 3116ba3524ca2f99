"""How fast the errors fall on conjugate models, whose answers are known. Draws docs/convergence.svg.

python benchmarks/convergence.py [OUTPUT]
"""

import sys
from pathlib import Path

import jax.numpy as jnp
import numpy as np
from scipy.special import gammaln

import tensorlap as tl

SIZES = 20 * 2 ** np.arange(6)
SHARES, PRIOR = np.array([0.2, 0.3, 0.5]), np.array([3.0, 2.0, 2.0])


def integral_errors(fit, exact):
    return np.abs(np.cumsum(fit.terms) - exact)


def normal_variance(n):
    """n residuals with mean square 1, and an inverse gamma prior on their variance."""
    shape, scale = n / 2 + 2, n / 2 + 1
    fit = tl.laplace(lambda variance: -(shape + 1) * jnp.log(variance) - scale / variance, 1)
    return integral_errors(fit, gammaln(shape) - shape * np.log(scale))


def multinomial(n):
    """Three cells with a Dirichlet prior: the errors of the log integral, then of E[1/p[0]]."""
    alpha = n * SHARES + PRIOR

    def log_density(p):
        return (alpha - 1) @ jnp.log(jnp.append(p, 1 - p.sum()))

    corrected, plain = (tl.laplace(log_density, SHARES[:2], corrections=k) for k in (2, 0))
    means = [
        fit.fully_exponential(lambda p: 1 / p[0], estimate=estimate)
        for estimate in (None, SHARES[:2])
        for fit in (plain, corrected)
    ]
    exact_integral, exact_mean = (
        gammaln(alpha).sum() - gammaln(alpha.sum()),
        (alpha.sum() - 1) / (alpha[0] - 1),
    )
    return [*integral_errors(corrected, exact_integral), *np.abs(np.array(means) / exact_mean - 1)]


def curves():
    """For each panel, each curve's errors by its label."""
    of_variance, of_multinomial = (
        np.transpose([model(n) for n in SIZES]) for model in (normal_variance, multinomial)
    )
    counts = ["plain Laplace", "one correction", "two corrections"]
    means = ["without c", "with c", "without c, asymptotic mode", "with c, asymptotic mode"]
    return {
        "Inverse gamma: log integral": dict(zip(counts, of_variance)),
        "Dirichlet: log integral": dict(zip(counts, of_multinomial[:3])),
        "Dirichlet: fully exponential mean": dict(zip(means, of_multinomial[3:])),
    }


def main(output):
    import matplotlib.pyplot as plt

    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "tensorlap", "font.size": 9}
    figure, panels = plt.subplots(1, 3, figsize=(10, 3.6), sharey=True, layout="constrained")
    for panel, (title, errors) in zip(panels, curves().items()):
        for label, error in errors.items():
            slope = np.log2(error[-1] / error[-2])
            print(f"{title}, {label}: slope {slope:.2f}")
            panel.loglog(
                SIZES, error, "x--" if "mode" in label else "o-", label=f"{label}: slope {slope:.2f}"
            )
        panel.set(title=title, xlabel="n", ylim=(1e-10, 1))
        panel.minorticks_off()
        panel.set_xticks(SIZES, map(str, SIZES))
        panel.legend(loc="lower left", frameon=False, fontsize=8)
    panels[0].set_ylabel("relative error")
    figure.savefig(output, metadata={"Date": None})


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else Path(__file__).parents[1] / "docs" / "convergence.svg")
