"""`tensorlap demo`."""

from itertools import accumulate
from math import exp

from tensorlap.api import load
from tensorlap.cli import dirichlet
from tensorlap.cli.terminal import table

_SHARES = (0.1, 0.2, 0.3, 0.4)
_SAMPLE_SIZES = (20, 40, 80, 160, 320)


def run() -> int:
    formula = load("leading_factor").compile("logleading", "a1", "a2")
    h = {order: dirichlet.derivative(_SHARES, order) for order in formula.inputs["h"] or ()}
    rows: list[tuple[str, ...]] = [("n", "Laplace", "with a1/n", "with a2/n^2")]
    for n in _SAMPLE_SIZES:
        log_laplace, a1, a2 = formula(h=h, n=n)
        ratio = exp(log_laplace - dirichlet.log_integral(_SHARES, n))
        errors = [abs(ratio * correction - 1) for correction in accumulate([1, a1 / n, a2 / n**2])]
        rows.append((str(n), *(f"{error:.1e}" for error in errors)))
    print(
        f"The integral of a Dirichlet posterior: n counts in the shares {', '.join(map(str, _SHARES))}.\n"
        f"From the bundled file `laplace`, a1 = {a1:.4f} and a2 = {a2:.4f}.\n\n"
        f"Relative error against the exact integral:\n\n{table(rows, '>')}\n\n"
        "Doubling n divides the three errors by about 2, 4 and 8.\n"
        "Next, try `tensorlap expand laplace a1` or `tensorlap check`."
    )
    return 0
