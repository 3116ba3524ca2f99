"""`tl.glmm` on the data of lme4, MASS and glmmTMB: its accuracy, and its time beside their plain fits.

    OPENBLAS_NUM_THREADS=1 python benchmarks/mixed.py [accuracy] [speed] [InstEval] [clusters]

It needs `Rscript` on the PATH, with those three packages. Times are the processor's, best of several.
It stops with an error if a fit misses a reference.
"""

import resource
import subprocess
import sys
import time
import warnings
from io import StringIO
from pathlib import Path

import numpy as np
import pandas as pd
from formulaic import model_matrix
from scipy import special, stats
from timing import header, milliseconds, row

import tensorlap as tl
from tensorlap.mixed.blocks import batches_of
from tensorlap.mixed.design import Design
from tensorlap.mixed.formula import parse
from tensorlap.mixed.objective import Objective
from tensorlap.mixed.response import response_of
from tensorlap.mixed.series import Series

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import oracles_mixed as oracle

MODELS = {
    "cbpp": ("cbind(incidence, size - incidence) ~ period + (1|herd)", "binomial"),
    "bacteria": ("y ~ trt + I(week > 2) + (1|ID)", "binomial"),
    "toenail": ("outcome ~ treatment * time + (1|patientID)", "binomial"),
    "epil2": ("y ~ Base * trt + Age + Visit + (Visit|subject)", "poisson"),
    "grouseticks": ("TICKS ~ YEAR + HEIGHT + (1|INDEX) + (1|BROOD) + (1|LOCATION)", "poisson"),
    "VerbAgg": ("r2 ~ Anger + Gender + btype + situ + (1|id) + (1|item)", "binomial"),
    "InstEval": ("I(y > 3) ~ service + (1|s) + (1|d)", "binomial"),
}
SIX = list(MODELS)[:6]
#: Found outside this package. The last estimates in our order, and the log likelihood with its tolerance.
KNOWN = {
    "cbpp": ([-1.39922, -0.99141, -1.12781, -1.57948, 0.64752], None),
    "bacteria": ([3.57904, -1.36895, -0.78912, -1.62686, 1.30431], None),
    "toenail": ([-1.61829, -0.16076, -0.39100, -0.13679, 4.00657], (-625.3975, 1e-4)),
    "epil2": ([], (-655.3502, 1e-4)),
    "grouseticks": ([], (-889.71, 0.028)),
    "VerbAgg": ([1.3484, 0.4985], (-4072.218, 1e-3)),
}
#: InstEval at glmmTMB's fit: the coefficients and sds, and there plain Laplace and the first correction.
AT_GLMMTMB = [-0.1601013, -0.1361925], [0.4760550, 0.7964353], [-46414.5218, 21.8348]


class R:
    """One warm R process."""

    def __init__(self):
        loop = "i <- file('stdin', 'r'); while (length(l <- readLines(i, 1))) "
        loop += "{eval(parse(text = l)); writeLines(c(character(1), 'END')); flush(stdout())}"
        self.process = subprocess.Popen(
            ["Rscript", "-e", loop], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        self("options(warn = -1, digits = 12)")
        self("suppressMessages({library(lme4); library(MASS); library(glmmTMB)})")

    def __call__(self, code):
        print(code, file=self.process.stdin, flush=True)
        return "".join(iter(lambda: self.process.stdout.readline() or sys.exit("R stopped"), "END\n"))

    def data(self, name):
        frame = pd.read_csv(StringIO(self(f"write.csv({name}, row.names = FALSE)")))
        for line in self(f"for (n in names({name})) cat(n, levels({name}[[n]]), '\\n', sep = '|')").split(
            "\n"
        ):
            column, *levels = line.split("|")[:-1] or [""]
            if levels:
                frame[column] = pd.Categorical(frame[column].astype(str), levels)
        return frame

    def seconds(self, fitter, name):
        formula, family = MODELS[name]
        call = f"fit <- {fitter}({formula}, data = {name}, family = {family}); v <- vcov(fit)"
        return float(self(f"cat(sum(system.time({{{call}}})[1:2]))"))

    def glmmtmb(self, name):
        """Its log likelihood, and its coefficients, standard errors and sds, each in rising order."""
        self.seconds("glmmTMB", name)
        sds = "unlist(lapply(VarCorr(fit)$cond, attr, 'stddev'))"
        parts = f"logLik(fit), sort(fixef(fit)$cond), sort(sqrt(diag(v$cond))), sort({sds})"
        return np.array(self(f"cat({parts})").split(), float)


def from_glmmtmb(r, name, plain):
    parts = plain.coef, plain.se, np.concatenate([*plain.sd.values()])
    return np.abs(np.concatenate([[plain.log_likelihood], *map(np.sort, parts)]) - r.glmmtmb(name)).max()


def timed(function, *arguments, **keywords):
    start = time.process_time()
    result = function(*arguments, **keywords)
    return time.process_time() - start, result


def exact_likelihood(name, data, fit):
    """A function of the estimates that shares no code with the fit, and how far off its maximum they are."""
    formula, family = MODELS[name]
    response, terms = formula.split(" ~ ")
    X = model_matrix(terms[: terms.index(" + (")], data)[list(fit.coef.index)].to_numpy(float)
    y = data["incidence" if name == "cbpp" else response]
    y = (y.cat.codes if y.dtype == "category" else y).to_numpy(float)[:, None]
    trials = data["size"].to_numpy()[:, None] if name == "cbpp" else 1

    def rows(eta):
        if family == "poisson":
            return oracle.ROWS["poisson"](y, eta, None)
        return np.log(special.comb(trials, y)) + y * eta - trials * np.logaddexp(0, eta)

    def nested(p):
        """From the innermost group outwards, each level's likelihood on one grid of shifts."""
        shifts = np.linspace(-7, 7, 401) * np.sqrt(sum(sd**2 for (sd,) in fit.sd.values()))
        table = data[list(fit.sd)].astype(str)
        logs = rows((X @ p[: X.shape[1]])[:, None] + shifts)
        for group, sd in zip(fit.sd, p[X.shape[1] :]):
            logs = pd.DataFrame(logs).groupby(table[group].to_numpy()).sum().to_numpy()
            table = table.groupby(group, as_index=False).first()
            kernel = stats.norm.pdf(shifts[:, None], shifts, sd) * (shifts[1] - shifts[0])
            logs = np.log(np.exp(logs) @ kernel + 1e-300)
        return logs[:, 200].sum()

    def slopes(p):
        (z, logs), (first, second, correlation) = oracle.grid(141), p[-3:]
        a, b = np.repeat(z, len(z[::4])), np.tile(z[::4], len(z))
        slope = second * (correlation * a + np.sqrt(1 - correlation**2) * b)
        eta = (X @ p[:-3])[:, None] + first * a + data.Visit.to_numpy()[:, None] * slope
        weights = np.add.outer(logs, special.log_softmax(logs[::4])).ravel()
        return special.logsumexp(oracle.by_cluster(rows(eta), data.subject) + weights, axis=1).sum()

    if name != "VerbAgg":
        exact = slopes if name == "epil2" else nested
        return exact, oracle.distance_to_maximum(exact, estimates(fit))[0]
    order, items = np.argsort(data.id.cat.codes.to_numpy()), pd.get_dummies(data.item).to_numpy(float)
    sampled = oracle.Joined(
        "logit",
        y[order, 0],
        data.id.cat.codes[order],
        lambda p: (X[order] @ p[:-2], p[-2], p[-1] * items[order], None),
    )
    covariance, gradient = sampled.covariance(estimates(fit), 20), sampled.at(estimates(fit), 1000)[2]
    off = np.abs(covariance @ gradient / np.sqrt(np.diag(covariance))).max()
    return lambda p: sampled.at(p, 1000)[0], off


def estimates(fit):
    correlations = [each[0, 1] for each in fit.correlation.values() if len(each) > 1]
    return np.concatenate([fit.coef, *fit.sd.values(), correlations])


def accuracy(r):
    header(
        "Data",
        "By",
        "Log likelihood",
        "Off by",
        "`error`",
        "Plain Laplace is off by",
        "Estimates off, in standard errors",
        "Plain, from glmmTMB's",
    )
    for name in SIX:
        (formula, family), data = MODELS[name], r.data(name)
        fit = tl.glmm(formula, data, family)
        with warnings.catch_warnings(action="ignore", category=tl.SettlingWarning):
            plain = tl.glmm(formula, data, family, corrections=0)
        exact, off = exact_likelihood(name, data, fit)
        misses = [abs(each.log_likelihood - exact(estimates(each))) for each in (fit, plain)]
        known, value = KNOWN[name]
        assert np.allclose(estimates(fit)[::-1][: len(known)], known[::-1], rtol=0, atol=2e-3), fit
        assert not value or abs(fit.log_likelihood - value[0]) < value[1], fit
        assert off < 0.05 and misses[0] < min(fit.error, misses[1] / 20), fit
        how = str(fit).split("\n")[2].partition("by ")[2]
        row(
            name,
            how,
            f"{fit.log_likelihood:.4f}",
            f"{misses[0]:.1g}",
            f"{fit.error:.1g}",
            f"{misses[1]:.2g}",
            f"{off:.1g}",
            f"{from_glmmtmb(r, name, plain):.1g}",
        )


def speed(r):
    header("Data", "tensorlap", "lme4", "glmmTMB", "Times faster than the faster")
    ratios = []
    for name in SIX:
        (formula, family), data = MODELS[name], r.data(name)
        tl.glmm(formula, data, family)
        best = np.full(3, np.inf)
        for turn in range(5):
            # A peer that is far behind is not timed again.
            peers = [
                r.seconds(fitter, name) if turn < 1 or known < 1 + 2 * best[1:].min() else known
                for fitter, known in zip(("glmer", "glmmTMB"), best[1:])
            ]
            best = np.minimum(best, [timed(tl.glmm, formula, data, family)[0], *peers])
        ratios.append(best[1:].min() / best[0])
        row(name, *map(milliseconds, best), f"{ratios[-1]:.2g}")
    row("Geometric mean", "", "", "", f"{stats.gmean(ratios):.2g}")


def large(r):
    formula, data = MODELS["InstEval"][0], r.data("InstEval")
    ours, fit = timed(tl.glmm, formula, data)
    theirs = r.seconds("glmmTMB", "InstEval")
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"\n{fit}\n{ours:.1f} s and {memory:.2g} GB, {ours / theirs:.2g} times glmmTMB's {theirs:.1f} s")
    seconds, plain = timed(tl.glmm, formula, data, corrections=0)
    print(
        f"Plain Laplace takes {seconds:.1f} s, and is {from_glmmtmb(r, 'InstEval', plain):.1g} from glmmTMB's"
    )

    # A fit cannot be asked for its likelihood at other estimates, so this goes beneath it.
    response = response_of([1 * (data.y > 3)], None, "binomial", None)
    design = Design(parse(formula, set(data)), data, response, np.zeros(len(data)))
    objective, (coef, sds, known) = Objective(design, batches_of(design, 0)), AT_GLMMTMB
    at = np.append(np.linalg.solve(design.basis, coef), sds)
    found = np.diff([0, *(objective.at(at, [Series(count)], None).value for count in (0, 1))])
    print("At glmmTMB's fit, plain Laplace is {:.4f} and the first correction {:.4f}".format(*found))
    assert np.allclose(found, known, rtol=0, atol=2e-4)


def clusters(_):
    header("Clusters", "Rows", "Seconds", "Microseconds a cluster")
    for count in (2000, 20_000, 200_000):
        data = oracle.clustered(groups=count, each=4)
        seconds = min(timed(tl.glmm, "y ~ x + (1|g)", data)[0] for _ in range(1 + (count < 100_000)))
        row(f"{count:,}", f"{len(data):,}", f"{seconds:.2g}", f"{seconds / count * 1e6:.0f}")


if __name__ == "__main__":
    parts, r = {"accuracy": accuracy, "speed": speed, "InstEval": large, "clusters": clusters}, R()
    for part in sys.argv[1:] or parts:
        parts[part](r)
