"""A model as arrays, in coordinates that no centring or scaling of a covariate changes.

The predictor is `offset + X beta + A u`, where u is standard normal. A group's effects at one level are
L u for a triangular L, so `A` is linear in L, and a variance of 0 is an ordinary point. Every row of `A`
has the same number of entries, and their places never change.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import block_diag, solve_triangular

from tensorlap.errors import TensorlapError
from tensorlap.mixed.columns import Encoding, encode, encode_number, labels_of
from tensorlap.mixed.formula import Formula, RandomTerm
from tensorlap.mixed.response import Response
from tensorlap.models.density import Indices
from tensorlap.running.sources import Floats

#: A column is collinear if the ones before it leave less than these shares of its spread or its length.
_OF_SPREAD, _OF_LENGTH = 1e-7, 3e-13
#: A negative binomial whose variance exceeds its mean by this share stands for the Poisson.
LEAST_DISPERSION = 1e-6


@dataclass(frozen=True)
class Group:
    """All the random terms that share one grouping."""

    columns: tuple[str, ...]
    levels: Any
    #: Each row's level.
    codes: Indices
    encodings: tuple[Encoding, ...]
    #: The effects' covariates as given, times `basis`.
    Z: Floats
    basis: Floats
    #: Which entries of L are parameters.
    free: Any

    @property
    def name(self) -> str:
        return ":".join(self.columns)

    @property
    def names(self) -> list[str]:
        return [name for encoding in self.encodings for name in encoding.names]


class Design:
    """Its parameters are the fixed effects, then the free entries of L, then any dispersion."""

    def __init__(self, formula: Formula, frame: Any, response: Response, offset: Floats) -> None:
        self.response, self.types = response, dict(frame.dtypes)
        offsets = [encode_number(expression, frame) for expression in formula.offsets]
        self.offset = sum((values for values, _ in offsets), offset)
        self.offset_encodings = [encoding for _, encoding in offsets]
        X, self.encoding = encode(formula.fixed, frame)
        self.X, self.basis = _orthonormal(X, self.encoding.names, "fixed effects")
        by_group: dict[frozenset[str], list[RandomTerm]] = {}
        for term in formula.random:
            by_group.setdefault(frozenset(term.group), []).append(term)
        self.groups = [_group(terms, frame) for terms in by_group.values()]

        self.Z = np.hstack([group.Z for group in self.groups])
        self.free = np.nonzero(block_diag(*(group.free for group in self.groups)))
        codes = [group.codes for group in self.groups for _ in group.names]
        #: For each column of `Z`: its number of levels, its group, and where its effects start in u.
        self.counts = np.array([len(group.levels) for group in self.groups for _ in group.names])
        self.owners = np.array([k for k, group in enumerate(self.groups) for _ in group.names])
        # With the most levels first, the Hessian leads with its largest diagonal part, which is quickest.
        self.order = np.argsort(-self.counts, kind="stable")
        self.starts = np.cumsum(self.counts[self.order])[np.argsort(self.order)] - self.counts
        #: For each entry of each row of `A`, its place in u.
        self.places: Indices = np.column_stack(codes) + self.starts
        self.fixed = slice(0, X.shape[1])
        self.random = slice(X.shape[1], X.shape[1] + len(self.free[0]))

    def factor(self, parameters: Floats) -> Floats:
        """L, for all groups at once."""
        L = np.zeros((len(self.counts),) * 2)
        L[self.free] = parameters[self.random]
        return L

    def size(self, parameters: Floats) -> float | None:
        """The last parameter is about 1/sqrt(size), so the Poisson limit is an ordinary point too."""
        if not self.response.has_size:
            return None
        return float(1 / (parameters[-1] ** 2 + LEAST_DISPERSION / (1 + self.response.y.mean())))


def _orthonormal(matrix: Floats, names: Sequence[str], what: str) -> tuple[Floats, Floats]:
    """Uncorrelated columns of mean square 1, and the basis that takes the given ones to them."""
    rows, count = matrix.shape
    if count > rows:
        raise TensorlapError(f"there are {count} {what}, but only {rows} rows")
    if not count:
        return matrix, np.eye(0)
    Q, R = np.linalg.qr(matrix)
    lengths = np.linalg.norm(R, axis=0)
    least = _OF_SPREAD * np.sqrt(rows) * matrix.std(axis=0) + _OF_LENGTH * lengths
    for at in np.flatnonzero(np.abs(np.diag(R)) <= least)[:1].tolist():
        shares = np.abs(np.linalg.solve(R[:at, :at], R[:at, at])) * lengths[:at]
        others = ", ".join(f"`{names[k]}`" for k in np.flatnonzero(shares > 1e-6 * lengths[at]).tolist())
        cause = f"a combination of {others}" if others else "0 in every row"
        raise TensorlapError(
            f"the {what} are collinear: `{names[at]}` is {cause}. "
            "Leave it out, or if it is a power or a product, centre its covariates"
        )
    scales = np.sqrt(rows) * np.sign(np.diag(R))
    return Q * scales, solve_triangular(R, np.diag(scales))


def _group(terms: Sequence[RandomTerm], frame: Any) -> Group:
    columns = terms[0].group
    codes, levels = labels_of(frame, columns).factorize(sort=True)
    encodings, parts = [], []
    for term in terms:
        Z, encoding = encode(term.effects, frame)
        if not encoding.names:
            raise TensorlapError(f"`({term.effects} | {':'.join(columns)})` has no effects")
        encodings.append(encoding)
        each = np.arange(Z.shape[1])
        for chosen in [each] if term.correlated else each[:, None]:
            names = [encoding.names[k] for k in chosen]
            parts.append(_orthonormal(Z[:, chosen], names, f"random effects of `{':'.join(columns)}`"))
    standard, bases = zip(*parts)
    free = block_diag(*(np.tri(len(basis)) for basis in bases))
    levels = levels.set_names(list(columns))
    return Group(columns, levels, codes, tuple(encodings), np.hstack(standard), block_diag(*bases), free)
