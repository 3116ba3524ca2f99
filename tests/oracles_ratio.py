"""Second routes to posterior means and likelihood cumulants. Nothing here imports tensorlap."""

from fractions import Fraction
from functools import reduce
from itertools import combinations, permutations
from math import factorial, prod

import numpy as np
from oracles import (
    add,
    exponential,
    inverse,
    laplace_series,
    multiply,
    scale,
    series_log,
    series_ratio,
    taylor_term,
)


def taylor(function, point, degree, indices=()):
    """A derivative of the function at the point, whose entries are polynomials with no constant term."""
    orders = [k for k in function if 0 <= k - len(indices) <= degree]
    return add(*(taylor_term(np.asarray(function[k])[indices], point, degree) for k in orders))


def posterior_series(h, orders, weight, gradient_order=None):
    """The posterior mean of `weight(point, degree)`, in powers of 1/n."""
    top = laplace_series(h, orders, gradient_order, weight)
    return series_ratio(top, laplace_series(h, orders, gradient_order))


# ---- Theorem 6. Here t is 1/n, and the gradient of h is t^2 h[1].


def fully_exponential_error(h, G, orders):
    """The log of the posterior mean of exp(G) over its fully exponential approximation, in powers of 1/n.

    The true mean is expanded about the denominator's point, so the numerator's correction is never formed.
    """
    d = len(h[2])
    G = {k: array for k, array in G.items() if k}  # The value of G cancels.
    mean = posterior_series(h, orders, lambda x, degree: exponential(taylor(G, x, degree), d, degree), 2)
    return [a - b for a, b in zip(series_log(mean), _log_leading_ratio(h, G, orders))]


def _log_leading_ratio(h, G, orders):
    d, degree = len(h[2]), orders + 1
    origin = [{}] * d

    def hstar(point, *indices, G=G):
        gradient = taylor({1: h[1]}, point, degree, indices)
        rest = taylor({k: h[k] for k in h if k > 1}, point, degree, indices)
        return add(scale(gradient, 1, 2), rest, scale(taylor(G, point, degree, indices), -1, 1))

    def dot(left, right):
        return add(*(multiply(a, b, degree) for a, b in zip(left, right)))

    def local(point, G):
        """The gradient, the Hessian, and the Newton step by iterative refinement."""
        gradient = [hstar(point, i, G=G) for i in range(d)]
        hessian = [[hstar(point, i, j, G=G) for j in range(d)] for i in range(d)]
        step = origin
        for _ in range(degree):
            residual = [add(gradient[i], dot(hessian[i], step)) for i in range(d)]
            step = [add(s, *map(scale, residual, -row)) for s, row in zip(step, inverse(h[2]))]
        return gradient, hessian, step

    def coefficients(polynomial):
        return [polynomial.get((k,) + (0,) * d, 0) for k in range(degree + 1)]

    def log_leading(point, G):
        gradient, hessian, step = local(point, G)
        exponent = coefficients(add(hstar(point, G=G), scale(dot(gradient, step), Fraction(1, 2))))
        determinant = coefficients(_determinant(hessian, degree))
        logdet = series_log([c / determinant[0] for c in determinant])
        return [-exponent[k + 1] - Fraction(logdet[k], 2) for k in range(orders + 1)]

    newton = local(origin, G)[2]
    return [a - b for a, b in zip(log_leading(newton, G), log_leading(origin, {}))]


def _determinant(matrix, degree):
    terms = []
    for columns in permutations(range(len(matrix))):
        sign = (-1) ** sum(a > b for a, b in combinations(columns, 2))
        entries = [row[j] for row, j in zip(matrix, columns)]
        terms.append(scale(reduce(lambda a, b: multiply(a, b, degree), entries), sign))
    return add(*terms)


# ---- An exponential family in a curved parametrisation


def expected_likelihood(cumulants, natural):
    """The derivatives of E[l_r...] in θ, for the family whose natural parameter is the function `natural`.

    `cumulants` are those of the sufficient statistic at θ = 0, of ranks 2 to 4. The result is a function of
    the rank and of the number of derivatives, which are the last axes.
    """
    d = len(cumulants[2])
    units = np.eye(2 * d, dtype=int).tolist()
    variables = [{(1, *unit): Fraction(1)} for unit in units]

    def widened(array):
        return np.pad(array, (0, d), constant_values=Fraction(0))

    def natural_at(theta):
        point = theta + [{}] * d
        return [taylor({k: widened(a[i]) for k, a in natural.items()}, point, 4) for i in range(d)] + [{}] * d

    # The mean of the log likelihood at one θ, when the data come from another.
    psi = {k: widened(array) for k, array in cumulants.items()}
    fitted, true = natural_at(variables[:d]), natural_at(variables[d:])
    linear = [multiply(fitted[i], taylor(psi, true, 4, (i,)), 4) for i in range(d)]
    likelihood = add(*linear, scale(taylor(psi, fitted, 4), -1))

    def partial(own, total):
        if total:
            return sum(partial([*own, total[0] + offset], total[1:]) for offset in (0, d))
        exponents = [own.count(i) for i in range(2 * d)]
        return likelihood.get((len(own), *exponents), Fraction(0)) * prod(map(factorial, exponents))

    def array(rank, derivatives=0):
        shape = (d,) * (rank + derivatives)
        return np.array([partial(list(e[:rank]), e[rank:]) for e in np.ndindex(shape)]).reshape(shape)

    return array


def cumulants_of(points, probabilities):
    """Ranks 2 to 4, of a distribution on finitely many points."""
    centred = points - probabilities @ points
    second, third, fourth = (
        sum(p * reduce(np.multiply.outer, [x] * rank) for p, x in zip(probabilities, centred))
        for rank in (2, 3, 4)
    )
    pairs = np.multiply.outer(second, second)
    return {
        2: second,
        3: third,
        4: fourth - pairs - pairs.transpose(0, 2, 1, 3) - pairs.transpose(0, 2, 3, 1),
    }
