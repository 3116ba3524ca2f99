"""From `glmm`'s arguments to what it returns."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr

from tensorlap.errors import TensorlapError, did_you_mean
from tensorlap.mixed.columns import (
    as_frame,
    beside,
    complete_rows,
    evaluated,
    labels_of,
    like,
    names_of,
    numbers,
    positions,
)
from tensorlap.mixed.design import Design
from tensorlap.mixed.estimation import Estimate, estimate
from tensorlap.mixed.formula import Formula, columns_in, parse
from tensorlap.mixed.propagation import Propagation
from tensorlap.mixed.quadrature import Quadrature
from tensorlap.mixed.response import MEANS, response_of
from tensorlap.mixed.series import Series
from tensorlap.models.alerts import warn


class _ByGroup(dict[str, Any]):
    """`a:b` may also be asked for as `b:a`, which is lme4's name for the inner group of `a/b`."""

    def __missing__(self, name: str) -> Any:
        for known, value in self.items():
            if sorted(known.split(":")) == sorted(str(name).split(":")):
                return value
        raise KeyError(f"there is no group `{name}`.{did_you_mean(str(name), self)}")


class MixedFit:
    """A mixed model at its maximum likelihood. It prints as a table."""

    def __init__(
        self, text: str, formula: Formula, design: Design, found: Estimate, offset: Any, dropped: int
    ) -> None:
        self._text, self._formula, self._offset = text, formula, offset
        self._encoding, self._groups = design.encoding, design.groups
        self._family, self._link = design.response.family, design.response.link
        self._types, self._offset_encodings = design.types, design.offset_encodings
        self._rules, self._success = found.rules, design.response.success
        self.rows, self.dropped = len(design.X), dropped
        self.log_likelihood, self.error, self.settling = found.log_likelihood, found.error, found.settling
        self.doubts = tuple(found.doubts)

        names, basis = list(design.encoding.names), design.basis
        covariance = basis @ found.covariance[design.fixed, design.fixed] @ basis.T
        self.coef = pd.Series(basis @ found.parameters[design.fixed], names, name="coef")
        self.se = pd.Series(np.sqrt(np.diag(covariance)), names, name="se")
        self.covariance = pd.DataFrame(covariance, names, names)
        is_poisson = design.response.has_size and found.parameters[-1] == 0
        self.size = np.inf if is_poisson else design.size(found.parameters)

        self.sd, self.correlation, self.effects = _ByGroup(), _ByGroup(), _ByGroup()
        L, first = design.factor(found.parameters), 0
        for group in design.groups:
            own = slice(first, first + len(group.names))
            root = group.basis @ L[own, own]
            u = found.u[design.starts[own] + np.arange(len(group.levels))[:, None]]
            self.sd[group.name] = sd = np.linalg.norm(root, axis=1)
            self.effects[group.name] = pd.DataFrame(u @ root.T, group.levels, group.names)
            directions = root / np.where(sd > 0, sd, 1)[:, None]
            self.correlation[group.name] = np.clip(directions @ directions.T, -1, 1)
            np.fill_diagonal(self.correlation[group.name], 1)
            first = own.stop

    @property
    def method(self) -> str:
        """Where `log_likelihood` came from: "series", "quadrature", "propagation" or "laplace"."""
        if Series(0) in self._rules:
            return "laplace"
        if any(isinstance(rule, Propagation) for rule in self._rules):
            return "propagation"
        return "quadrature" if any(isinstance(rule, Quadrature) for rule in self._rules) else "series"

    @np.errstate(all="ignore")
    def predict(self, data: Any, *, offset: Any = None, scale: str = "response") -> Any:
        """Each row's mean, for one trial, or with `scale="link"` its linear predictor.

        A level that the fit has not seen gets effects of 0. A row that lacks a covariate gets NaN.
        """
        if scale not in ("response", "link"):
            raise TensorlapError(f'`scale` is "response" or "link", not {scale!r}')
        if scale == "response" and self._link is None:
            raise TensorlapError('the mean of a family that is a function is not known. Pass scale="link"')
        if offset is None and np.ndim(self._offset):
            raise TensorlapError("the fit's `offset` was an array, so `predict` needs an `offset` too")
        whole, formula = as_frame(data), self._formula
        offset = self._offset if offset is None else offset
        shift = beside(whole, 0 if offset is None else offset, "offset")
        used = columns_in(formula.fixed, *formula.offsets, *(term.effects for term in formula.random))
        frame, kept = complete_rows(whole, used, [shift])
        result = np.full(len(whole), np.nan)
        if kept.any():
            frame = like(frame, self._types)
            eta = numbers(shift[kept]) + self._encoding.matrix(frame) @ self.coef.to_numpy()
            eta += sum(each.matrix(frame)[:, 0] for each in self._offset_encodings)
            for group in self._groups:
                codes = positions(group.levels, labels_of(whole, group.columns)[kept])
                effects = np.pad(self.effects[group.name].to_numpy(), ((0, 1), (0, 0)))[codes]
                eta += np.vecdot(np.hstack([each.matrix(frame) for each in group.encodings]), effects)
            result[kept] = MEANS[self._link or ""](eta) if scale == "response" else eta
        return pd.Series(result, whole.index, name="prediction")

    def __repr__(self) -> str:
        family = f"{self._family} ({self._link})" if self._link else "a function"
        family += f", of `{self._success}`" if self._success else ""
        dropped = f" ({self.dropped:,} dropped for missing values)" if self.dropped else ""
        lines = [self._text, f"family: {family}; {self.rows:,} rows{dropped}"]
        lines += [f"log likelihood {self.log_likelihood:.4f}, error {self.error:.1e}, by {self._how()}", ""]
        if len(self.coef):
            z = self.coef / self.se
            rows = [
                [name, f"{coef:#.5g}", f"{se:#.4g}", f"{ratio:.2f}", f"{2 * ndtr(-abs(ratio)):.2g}"]
                for name, coef, se, ratio in zip(self.coef.index, self.coef, self.se, z)
            ]
            lines += [*_table(["", "coef", "se", "z", "p"], rows, left=1), ""]
        lines += self._random_table()
        if self.size is not None:
            lines.append(f"size {self.size:.5g}" + ": the counts are Poisson" * (self.size == np.inf))
        return "\n".join([*lines, *(f"NOT to be trusted: {doubt}." for doubt in self.doubts)])

    def _how(self) -> str:
        counts = sorted({rule.corrections for rule in self._rules if isinstance(rule, Series)})
        ways = ["quadrature"] * any(isinstance(rule, Quadrature) for rule in self._rules)
        ways += ["propagation"] * any(isinstance(rule, Propagation) for rule in self._rules)
        ways += [("plain Laplace", "1 correction", "2 corrections")[count] for count in counts]
        return " and ".join(ways)

    def _random_table(self) -> list[str]:
        rows, notes = [], []
        for group in self._groups:
            sd, correlation = self.sd[group.name], self.correlation[group.name]
            for k, name in enumerate(group.names):
                shown = [f"{correlation[k, j]:.3f}" for j in range(k) if group.free[k, j]]
                label = [group.name, name, f"{len(group.levels):,}"] if k == 0 else ["", name, ""]
                rows.append([*label, f"{sd[k]:#.5g}" if sd[k] else "0", " ".join(shown)])
            if not sd.all():
                notes.append(f"A variance of `{group.name}` is estimated as 0.")
            elif np.linalg.eigvalsh(correlation)[0] < 1e-12:
                notes.append(f"The effects of `{group.name}` are estimated as perfectly correlated.")
        heads = ["group", "effect", "levels", "sd", "correlation" * any(row[-1] for row in rows)]
        return [*_table(heads, rows, left=2), *notes]


def _table(heads: list[str], rows: list[list[str]], left: int) -> list[str]:
    widths = [max(map(len, column)) for column in zip(heads, *rows)]
    formats = [f"{'<' if k < left else '>'}{width}" for k, width in enumerate(widths)]
    return ["  ".join(map(format, row, formats)).rstrip() for row in (heads, *rows)]


@np.errstate(all="ignore")
def fitted(
    formula: str, data: Any, family: Any, link: str | None, trials: Any, offset: Any, corrections: int | None
) -> MixedFit:
    whole = as_frame(data)
    parsed = parse(formula, names_of(whole))
    shift = beside(whole, 0 if offset is None else offset, "offset")
    totals = None if trials is None else beside(whole, trials, "trials")
    used = columns_in(*parsed.response, parsed.fixed, *parsed.offsets, *(t.effects for t in parsed.random))
    used += [name for term in parsed.random for name in term.group]
    frame, kept = complete_rows(whole, used, [shift] if totals is None else [shift, totals])
    if not kept.any():
        empty = [f" `{name}` has no values." for name in used if len(whole) and whole[name].isna().all()]
        raise TensorlapError(f"`data` has no row without missing values.{''.join(empty[:1])}")
    parts = [evaluated(part, frame) for part in parsed.response]
    response, dropped = (
        response_of(parts, None if totals is None else totals[kept], family, link),
        int((~kept).sum()),
    )
    if response.trials is not None and not response.trials.all():
        # Rows with no trials say nothing, and would hide collinear columns.
        tried = response.trials > 0
        if not tried.any():
            raise TensorlapError("every row has 0 trials")
        response = replace(response, y=response.y[tried], trials=response.trials[tried])
        frame, kept[kept] = complete_rows(frame[tried], used)[0], tried
    design = Design(parsed, frame, response, numbers(shift[kept]))
    found = estimate(design, corrections)
    for doubt in found.doubts:
        warn(f"this fit cannot be trusted: {doubt}")
    return MixedFit(" ".join(formula.split()), parsed, design, found, offset, dropped)
