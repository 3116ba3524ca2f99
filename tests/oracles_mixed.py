"""Simulated mixed models, and their likelihoods by routes that share nothing with the package."""

import numpy as np
import pandas as pd
from scipy import optimize, special, stats

ROWS = {
    "logit": lambda y, eta, _: -np.log1p(np.exp((1 - 2 * y) * eta)),
    "probit": lambda y, eta, _: special.log_ndtr((2 * y - 1) * eta),
    "poisson": lambda y, eta, _: y * eta - np.exp(eta) - special.gammaln(y + 1),
    "negative_binomial": lambda y, eta, size: (
        stats.nbinom.logpmf(y, size, 0.5)
        + y * (eta - np.log(size))
        - (y + size) * np.log((1 + np.exp(eta) / size) / 2)
    ),
}
ARGUMENTS = {"logit": {}, "probit": {"link": "probit"}} | {
    name: {"family": name} for name in ("poisson", "negative_binomial")
}


def responses(random, kind, eta):
    if kind in ("logit", "probit"):
        return random.binomial(1, (special.expit if kind == "logit" else special.ndtr)(eta))
    return random.poisson(np.exp(eta) * (1 if kind == "poisson" else random.gamma(2, 1 / 2, len(eta))))


def clustered(kind="logit", groups=60, each=5, sd=1.0, slope=0.0, seed=0):
    """Clusters of 1 to 2 * each - 1 rows, in order."""
    random = np.random.default_rng(seed)
    g = np.repeat(np.arange(groups), random.integers(1, 2 * each, groups))
    x = random.normal(size=len(g))
    eta = -0.3 + sd * random.normal(size=groups)[g] + (0.6 + slope * random.normal(size=groups)[g]) * x
    return pd.DataFrame({"y": responses(random, kind, eta), "x": x, "g": g})


def crossed(kind, first, second, each, sds, seed=0):
    """Each level of `a` meets `each` levels of `b`."""
    random = np.random.default_rng(seed)
    a = np.repeat(np.arange(first), each)
    b = np.concatenate([random.permutation(second)[:each] for _ in range(first)])
    x = random.normal(size=len(a))
    eta = 0.2 + 0.5 * x + sds[0] * random.normal(size=first)[a] + sds[1] * random.normal(size=second)[b]
    return pd.DataFrame({"y": responses(random, kind, eta), "x": x, "a": a, "b": b})


def grid(count):
    """The trapezoid rule for a standard normal, which does not adapt to the data."""
    z = np.linspace(-7, 7, count)
    return z, special.log_softmax(-(z**2) / 2)


def by_cluster(rows, g):
    return np.add.reduceat(rows, np.flatnonzero(np.diff(g, prepend=-1)))


def intercepts(data, kind, beta, sd, size=None):
    z, logs = grid(141)
    eta = (beta[0] + beta[1] * data.x.to_numpy())[:, None] + sd * z
    rows = ROWS[kind](data.y.to_numpy()[:, None], eta, size)
    return special.logsumexp(by_cluster(rows, data.g) + logs, axis=1).sum()


def slopes(data, kind, beta, sds, correlation):
    z, logs = grid(31)
    first, second = np.repeat(z, len(z)), np.tile(z, len(z))
    slope = beta[1] + sds[1] * (correlation * first + np.sqrt(1 - correlation**2) * second)
    eta = beta[0] + sds[0] * first + data.x.to_numpy()[:, None] * slope
    rows = ROWS[kind](data.y.to_numpy()[:, None], eta, None)
    return special.logsumexp(by_cluster(rows, data.g) + np.add.outer(logs, logs).ravel(), axis=1).sum()


def nested(data, kind, beta, outer_sd, inner_sd):
    """`b` numbers the inner groups, in order."""
    z, logs = grid(41)
    eta = (beta[0] + beta[1] * data.x.to_numpy())[:, None, None] + outer_sd * z[:, None] + inner_sd * z
    rows = ROWS[kind](data.y.to_numpy()[:, None, None], eta, None)
    inner = special.logsumexp(by_cluster(rows, data.b) + logs, axis=2)
    return special.logsumexp(by_cluster(inner, data.groupby("b").a.first()) + logs, axis=1).sum()


def laplace(data, beta, sds):
    """Of a crossed logistic model: the plain value, the mode of the standard effects, and their Hessian."""
    A = np.hstack([sd * pd.get_dummies(data[name]).to_numpy(float) for name, sd in zip("ab", sds)])
    y, base, u = data.y.to_numpy(), beta[0] + beta[1] * data.x.to_numpy(), np.zeros(A.shape[1])
    for _ in range(12):
        p = special.expit(base + A @ u)
        H = A.T @ (A * (p * (1 - p))[:, None]) + np.eye(len(u))
        u = u + np.linalg.solve(H, A.T @ (y - p) - u)
    return ROWS["logit"](y, base + A @ u, None).sum() - u @ u / 2 - np.linalg.slogdet(H)[1] / 2, u, H


def sampled(data, kind, beta, sds, draws=2000):
    """Of a crossed model, and its standard error: `a` by quadrature, and `b` by importance sampling."""
    z, logs = grid(29)
    y, b = data.y.to_numpy()[:, None], pd.factorize(data.b)[0]
    base = (beta[0] + beta[1] * data.x.to_numpy())[:, None] + sds[0] * z

    def log_density(v):
        rows = ROWS[kind](y, base + sds[1] * v[b, None], None)
        return special.logsumexp(by_cluster(rows, data.a) + logs, axis=1).sum() - v @ v / 2

    mode = optimize.minimize(lambda v: -log_density(v), np.zeros(b.max() + 1)).x
    root = np.linalg.cholesky(np.linalg.inv(-hessian(log_density, mode)))
    noise = np.random.default_rng(0).normal(size=(draws // 2, len(mode)))
    pairs = [[log_density(mode + sign * root @ e) + e @ e / 2 for sign in (1, -1)] for e in noise]
    weights = np.exp(pairs - log_density(mode)).mean(axis=1)
    value = np.log(weights.mean()) + log_density(mode) + np.linalg.slogdet(root)[1]
    return value, weights.std() / weights.mean() / np.sqrt(len(weights))


def hessian(f, x, step=1e-3):
    steps, result = np.eye(len(x)) * step, np.empty((len(x), len(x)))
    for i, j in zip(*np.tril_indices(len(x))):
        s, t = steps[i], steps[j]
        result[i, j] = result[j, i] = f(x + s + t) - f(x + s - t) - f(x - s + t) + f(x - s - t)
    return result / (4 * step**2)


def distance_to_maximum(f, x):
    """Newton's step from x in standard errors, and the standard errors."""
    x = np.asarray(x, float)
    covariance = np.linalg.inv(-hessian(f, x))
    gradient = [(f(x + step) - f(x - step)) / 2e-5 for step in np.eye(len(x)) * 1e-5]
    se = np.sqrt(np.diag(covariance))
    return np.abs(covariance @ gradient / se).max(), se


SLOPES = {
    "logit": lambda y, eta, _: y - 1 / (1 + np.exp(-eta)),
    "probit": lambda y, eta, _: (
        (2 * y - 1) * np.sqrt(2 / np.pi) / special.erfcx((1 - 2 * y) * eta / np.sqrt(2))
    ),
    "poisson": lambda y, eta, _: y - np.exp(eta),
    "negative_binomial": lambda y, eta, size: y - (y + size) / (1 + size * np.exp(-eta)),
}


class Joined:
    """The likelihood of any joined effects. One group's intercepts are integrated on a grid, and the other
    effects by importance sampling, with the same draws at all parameters.

    `parts(p)` gives the fixed predictor, the first group's sd, the design of the other standard normal
    effects, and any size. `first` numbers the first group's levels, in order.
    """

    def __init__(self, kind, y, first, parts, nodes=21):
        self.kind, self.y, self.first, self.parts = kind, np.asarray(y, float), np.asarray(first), parts
        self.t = np.linspace(-4.2, 4.2, nodes)[:, None, None]
        self.mode = self.start = self.centre = 0

    def slopes(self, eta, size):
        return SLOPES[self.kind](self.y, eta, size)

    def bends(self, eta, size):
        return (self.slopes(eta - 1e-4, size) - self.slopes(eta + 1e-4, size)) / 2e-4

    def summed(self, rows):
        return np.add.reduceat(rows, np.flatnonzero(np.diff(self.first, prepend=-1)), axis=-1)

    def given(self, shifts, sd, size):
        """For each row of shifts: the log likelihood, and the nodes with their weights and predictors."""
        u = self.start + np.zeros((len(shifts), self.first[-1] + 1))
        for _ in range(60):
            eta = shifts + sd * u[:, self.first]
            precision = 1 + sd**2 * self.summed(self.bends(eta, size))
            step = (sd * self.summed(self.slopes(eta, size)) - u) / precision
            u += np.clip(step, -1 / (0.1 + abs(sd)), 1 / (0.1 + abs(sd)))
            # A proposal is differenced, so it must not depend on where its search began.
            if np.abs(step**2 * precision).max() < (1e-3 if len(shifts) > 1 else 1e-14):
                break
        self.start = u.mean(axis=0)
        u = u + 2 * np.sinh(self.t / 2) / np.sqrt(precision)
        widths = np.cosh(self.t / 2) * (self.t[1] - self.t[0]) / np.sqrt(2 * np.pi * precision)
        eta = shifts + sd * u[..., self.first]
        logs = self.summed(ROWS[self.kind](self.y, eta, size)) - u**2 / 2 + np.log(widths)
        masses = np.exp(logs - logs.max(axis=0))
        totals = masses.sum(axis=0)
        return (logs.max(axis=0) + np.log(totals)).sum(axis=1), u, masses / totals, eta

    def proposal(self, p):
        """The sampled effects' mode, and a root of their covariance there."""
        base, sd, B, size = self.parts(p)
        v = self.mode + np.zeros(B.shape[1])
        for _ in range(100):
            _, _, weights, eta = self.given((base + B @ v)[None], sd, size)
            slopes, weights = self.slopes(eta, size)[:, 0], weights[:, 0, self.first]
            mean = (weights * slopes).sum(axis=0)
            spread = self.summed(np.sqrt(weights) * (slopes - mean) * B.T[:, None]).reshape(len(v), -1)
            bends = (weights * self.bends(eta, size)[:, 0]).sum(axis=0)
            H = B.T * bends @ B - spread @ spread.T + np.eye(len(v))
            step = np.linalg.solve(H, B.T @ mean - v)
            v = v + step / max(1, np.abs(B @ step).max() / 2)
            if np.abs(step).max() < 1e-8:
                break
        self.mode = v
        return v, np.linalg.inv(np.linalg.cholesky(H)).T

    def centred(self, p):
        """Moves the draws to where the log density's average slope is 0, which is near the mean."""
        (base, sd, B, size), (mode, root) = self.parts(p), self.proposal(p)
        noise = np.random.default_rng(1).normal(size=(40, len(mode)))
        for _ in range(4):
            v = mode + (self.centre + np.vstack([noise, -noise])) @ root.T
            _, _, weights, eta = self.given(base + v @ B.T, sd, size)
            slopes = (weights[..., self.first] * self.slopes(eta, size)).sum(axis=0) @ B - v
            self.centre += np.clip(0.7 * slopes.mean(axis=0) @ root, -0.3, 0.3)
        return self

    def at(self, p, draws):
        """The log likelihood, its standard error, and its gradient."""
        steps = [np.zeros(len(p)), *np.eye(len(p)) * 1e-4]
        (base, sd, B, size), *others = (self.parts(p + step) for step in steps)
        (mode, root), *moved = (self.proposal(p + step) for step in steps)
        noise = np.random.default_rng(0).normal(size=(draws // 2, len(mode)))
        noise, wider, logs, scores = np.vstack([noise, -noise]), 1 + 0.25 / len(mode) ** 0.5, [], []
        for e in np.array_split(noise, min(draws, 1 + draws * len(base) // 2000)):
            white = self.centre + wider * e
            v = mode + white @ root.T
            shifts = base + v @ B.T
            values, u, weights, eta = self.given(shifts, sd, size)
            logs.append(values + (e**2 - v**2).sum(axis=1) / 2 + np.log(wider * np.diag(root)).sum())
            pulls = weights[..., self.first] * self.slopes(eta, size)
            by_shift, by_sd, score = pulls.sum(axis=0), (self.summed(pulls) * u).sum(axis=(0, 2)), []
            for (base2, sd2, B2, size2), (mode2, root2) in zip(others, moved):
                v2 = mode2 + white @ root2.T
                change = (by_shift * (base2 + v2 @ B2.T - shifts)).sum(axis=1) + by_sd * (sd2 - sd)
                change += np.log(np.diag(root2) / np.diag(root)).sum() - (v * (v2 - v)).sum(axis=1)
                if size2 != size:
                    rows = ROWS[self.kind](self.y, eta, size2) - ROWS[self.kind](self.y, eta, size)
                    change += (weights * self.summed(rows)).sum(axis=(0, 2))
                score.append(change / 1e-4)
            scores.append(score)
        logs = np.concatenate(logs)
        weights = special.softmax(logs)
        pairs = weights.reshape(2, -1).sum(axis=0)
        value = special.logsumexp(logs) - np.log(len(logs))
        return value, pairs.std() * np.sqrt(len(pairs)), np.hstack(scores) @ weights

    def covariance(self, p, draws):
        steps = np.eye(len(p)) * 0.04
        curvature = (
            np.array([self.at(p - step, draws)[2] - self.at(p + step, draws)[2] for step in steps]) / 0.08
        )
        # Beside a variance of 0 the curvature is slight, and noise may turn its sign.
        values, vectors = np.linalg.eigh((curvature + curvature.T) / 2)
        return vectors / np.abs(values) @ vectors.T


def joined(kind, data, fit):
    """The `Joined` of a fit of `y ~ x + (1|a) + ...`, with any slopes on x, and its estimates."""
    X, at, terms = np.column_stack([np.ones(len(data)), data.x]), [*fit.coef, *fit.sd["a"]], []
    for name in (name for name in fit.sd if name != "a"):
        sd, indicators = fit.sd[name], pd.get_dummies(data[name]).to_numpy(float)
        terms.append((indicators, len(at), len(sd)))
        rho = fit.correlation[name][0, -1]
        at += [*sd] if len(sd) == 1 else [sd[0], sd[1] * rho, sd[1] * np.sqrt(1 - rho**2)]

    def parts(p):
        blocks = []
        for indicators, k, count in terms:
            Z = p[k : k + 1] if count == 1 else (X @ [[p[k], 0], p[k + 1 : k + 3]]).T[..., None]
            blocks += [column * indicators for column in Z]
        return X @ p[:2], p[2], np.hstack(blocks), fit.size and 1 / (p[-1] ** 2 + 1e-6)

    return Joined(kind, data.y, data.a, parts), np.array(at + ([fit.size**-0.5] if fit.size else []))
