"""Whether `tl.glmm` is right or says that it is not, on simulated designs that no grid can integrate.

    OPENBLAS_NUM_THREADS=1 python benchmarks/mixed_survey.py [SETS] [SEED]

Each fit is held against `Joined` in tests/oracles_mixed.py, which shares no code with it.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from timing import header, row

import tensorlap as tl

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import oracles_mixed as oracle

DESIGNS = {
    "Two crossed": "(1|a) + (1|b)",
    "Three crossed": "(1|a) + (1|b) + (1|c)",
    "Crossed, with a slope": "(1|a) + (x|b)",
    "Three nested": "(1|a) + (1|b) + (1|c)",
    "Sparse: 60 by 60, sd 3, 3 to 5 responses each": "(1|a) + (1|b)",
}
DRAWS = 1000


def simulated(seed, number):
    """From 5 to 120 levels of `a`, with 2 to 10 rows each, and standard deviations from 0.3 to 3."""
    random = np.random.default_rng([seed, number])
    kind, design = list(oracle.ROWS)[number % 4], list(DESIGNS)[number // 4 % 5]
    if design.startswith("Sparse"):
        return "logit", design, oracle.crossed("logit", 60, 60, 3 + number % 3, (3, 3), [seed, number])
    levels, each = random.choice([5, 20, 60, 120]), random.choice([2, 3, 5, 10])
    each = np.clip(each, 40 // levels, 480 // levels)
    data = pd.DataFrame({"a": np.repeat(np.arange(levels), each), "x": random.normal(size=levels * each)})
    if design == "Three nested":
        data["b"] = np.sort(random.integers(max(3, levels // 3), size=levels))[data.a]
        data["c"] = data.b // random.choice([2, 4][: 1 + (levels > 20)])
    else:
        for name in "bc":
            data[name] = random.integers(min(random.choice([5, 15, 50]), len(data) // 3), size=len(data))
    sds = random.choice([0.5, 1, 2, 3]) * random.uniform(0.6, 1, 4) * (1 if kind == "logit" else 0.6)
    eta = random.uniform(-1.5, 1) + 0.5 * data.x.to_numpy()
    for name, sd in zip("abc" if "|c" in DESIGNS[design] else "ab", sds):
        eta += sd * random.normal(size=data[name].max() + 1)[data[name]]
    if "(x|b)" in DESIGNS[design]:
        eta += sds[3] / 2 * random.normal(size=data.b.max() + 1)[data.b] * data.x.to_numpy()
    return kind, design, data.assign(y=oracle.responses(random, kind, eta))


def judged(kind, design, data):
    with warnings.catch_warnings(action="ignore", category=tl.SettlingWarning):
        fit = tl.glmm(f"y ~ x + {DESIGNS[design]}", data, **oracle.ARGUMENTS[kind])
    result = {"kind": kind, "design": design, "method": fit.method, "doubted": bool(fit.doubts)}
    if fit.doubts:
        return result, fit
    exact, at = oracle.joined(kind, data, fit)
    value, noise, gradient = exact.centred(at).at(at, DRAWS)
    if noise > max(fit.error / 4, 0.003):
        value, noise, gradient = exact.at(at, 8 * DRAWS)
    covariance = exact.covariance(at, 200)
    se = np.sqrt(np.diag(covariance))
    return result | {
        "miss": abs(fit.log_likelihood - value),
        "noise": noise,
        "error": fit.error,
        "off": np.abs(covariance @ gradient / se).max(),
        "se": np.abs(fit.se / se[:2] - 1).max(),
    }, fit


def main(sets=160, seed=1):
    results, refused = [], 0
    for number in range(sets):
        try:
            results.append(judged(*simulated(seed, number))[0])
        except tl.TensorlapError:
            refused += 1
    table = pd.DataFrame(results)
    columns = "Fits", "Doubted", "Of the rest, `error` covers", "Median `error`"
    header("", *columns, "Estimates off, in standard errors: median, worst", "`se` off: median, 9 in 10")
    for name, part in [
        *table.groupby("design"),
        *table.groupby("kind"),
        *table.groupby("method"),
        ("All", table),
    ]:
        rest = part[~part.doubted]
        row(
            name,
            len(part),
            part.doubted.sum(),
            f"{(rest.miss <= rest.error + 3 * rest.noise).sum()} of {len(rest)}",
            f"{rest.error.median():.2g}",
            f"{rest.off.median():.3f}, {rest.off.max():.2f}",
            f"{rest.se.median():.1%}, {rest.se.quantile(0.9):.1%}",
        )
    print(
        f"\n{refused} sets were refused. The reference's median standard error is {table.noise.median():.2g}."
    )


if __name__ == "__main__":
    with np.errstate(all="ignore"):
        main(*map(int, sys.argv[1:]))
