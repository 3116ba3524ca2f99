"""A posterior whose integral is known: that of multinomial probabilities under a flat prior.

With observed shares w, h(θ) = -sum_k w_k log p_k, where p is θ followed by 1 - sum(θ). The mode is p = w.
"""

from collections.abc import Sequence
from math import factorial, lgamma, log

import numpy as np

from tensorlap.running.sources import Array


def derivative(shares: Sequence[float], order: int) -> Array:
    """The derivative of h at the mode."""
    if order == 0:
        return -sum(share * log(share) for share in shares)
    *free, last = shares
    tensor = np.full((len(free),) * order, last ** (1 - order))
    for k, share in enumerate(free):
        tensor[(k,) * order] += (-1) ** order * share ** (1 - order)
    return factorial(order - 1) * tensor


def log_integral(shares: Sequence[float], n: int) -> float:
    """The log of the integral of exp(-n h), which is a multivariate beta function."""
    return sum(lgamma(n * share + 1) for share in shares) - lgamma(n + len(shares))
