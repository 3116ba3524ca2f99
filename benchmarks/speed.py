"""The speed table of docs/performance.md. Every value is checked against the peer's.

    python benchmarks/speed.py [dense] [batch] [factored] [checks] [derive] [order5]

With no names it runs all but `order5`, for which FORM needs minutes.
"""

import sys

import numpy as np
from peers import einsum_peer, form_cubic_pairings, form_executable, form_log_series, jax_peer
from timing import (
    dense_derivatives,
    factored_derivatives,
    header,
    in_fresh_process,
    milliseconds,
    peak_bytes,
    row,
    side_by_side,
)

import tensorlap as tl

N = 50.0
PAPER = tl.load("laplace")
A2 = PAPER.expand("a2")
UNCHECKED, CHECKED = PAPER.compile("a2", validate=False), PAPER.compile("a2")
COLUMNS = ("opt_einsum", "jax.jit", "tensorlap", "faster peer / tensorlap", "with checks")


def compare(label, h, with_jax=True):
    einsum = einsum_peer(A2, {"h": h})
    peers = [lambda: einsum(h=h, n=N), *([jax_peer(A2, h, N)] if with_jax else [])]
    ours = [lambda: UNCHECKED(h=h, n=N), lambda: CHECKED(h=h, n=N)]
    for contender in peers + ours:
        np.testing.assert_allclose(contender(), peers[0](), rtol=1e-7)
    *theirs, unchecked, checked = side_by_side(*peers, *ours)
    shown = [*map(milliseconds, theirs), ""][:2]
    row(label, *shown, milliseconds(unchecked), f"{min(theirs) / unchecked:.1f}x", milliseconds(checked))


def dense():
    header("`a2`, dense", *COLUMNS)
    for d in (3, 6, 7, 8, 9, 10, 11, 12, 14, 16, 18, 20):
        compare(f"d = {d}", dense_derivatives(d))


def batch():
    header("`a2`, batched", *COLUMNS)
    for problems, d in ((10_000, 2), (10_000, 3), (2_000, 5)):
        compare(f"{problems:,} problems, d = {d}", dense_derivatives(d, (problems,)))


def factored():
    header("`a2`, factored", *COLUMNS)
    compare("N = 2,000, d = 50", factored_derivatives(2_000, 50), with_jax=False)
    header("`a2`, factored", "time", "per row", "peak memory", "`explain` says")
    for rows, d in ((5_000, 100), (20_000, 20), (60_000, 20), (200_000, 20)):
        h = factored_derivatives(rows, d)
        [seconds] = side_by_side(lambda h=h: UNCHECKED(h=h, n=N))
        peaks = (peak_bytes(lambda h=h: UNCHECKED(h=h, n=N)), UNCHECKED.explain(h=h, n=N).peak_bytes)
        per_row = f"{seconds / rows * 1e6:.3g} µs"
        row(f"N = {rows:,}, d = {d}", milliseconds(seconds), per_row, *(f"{p / 1e6:.0f} MB" for p in peaks))


def checks():
    header("Default checks", "data", "one pass (`sum`)", "checks", "passes")
    for problems, d in ((None, 14), (None, 20), (10_000, 3), (2_000, 5)):
        h = dense_derivatives(d, (problems,) if problems else ())
        one_pass, unchecked, checked = side_by_side(
            lambda h=h: [array.sum() for array in h.values()],
            lambda h=h: UNCHECKED(h=h, n=N),
            lambda h=h: CHECKED(h=h, n=N),
        )
        label = f"{problems:,} problems, d = {d}" if problems else f"d = {d}"
        size, cost = sum(array.nbytes for array in h.values()), checked - unchecked
        row(
            label,
            f"{size / 1e6:.0f} MB",
            milliseconds(one_pass),
            milliseconds(cost),
            f"{cost / one_pass:.1f}",
        )


def derivation(label, expression, form, repeats):
    setup = "import tensorlap as tl\nformulas = tl.load('exact_mode')"
    ours = min(in_fresh_process(setup, f"len(formulas.expand({expression!r}))") for _ in range(3))
    seconds, terms = min(form() for _ in range(repeats))
    assert int(ours[1]) == terms, (ours, terms)
    row(label, f"{terms:,}", milliseconds(seconds), milliseconds(ours[0]), f"{seconds / ours[0]:.1f}x")


def derivations(*jobs):
    if not form_executable():
        print("\nFORM is not installed, so derivations are skipped: pip install form-bin")
        return
    header("Derivation, caches cold", "terms", "FORM 5", "tensorlap", "FORM / tensorlap")
    for job in jobs:
        derivation(*job)


def derive():
    cubics = " ".join(f"h_{{i{k} j{k} k{k}}}" for k in range(8))
    moment = "mu_{" + " ".join(f"i{k} j{k} k{k}" for k in range(8)) + "}"
    derivations(
        ("log series, order 4", "log4", lambda: form_log_series(4), 3),
        ("eight cubic factors", f"{cubics} {moment}", lambda: form_cubic_pairings(8), 1),
    )


def order5():
    derivations(("log series, order 5", "log5", lambda: form_log_series(5), 1))


if __name__ == "__main__":
    tables = {table.__name__: table for table in (dense, batch, factored, checks, derive, order5)}
    for name in sys.argv[1:] or list(tables)[:-1]:
        tables[name]()
