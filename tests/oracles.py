"""Second routes to the product's numbers. Nothing here imports tensorlap.

Everything is done the slow, obvious way: polynomials as dictionaries, and Gaussian moments by recursion.
"""

from collections import defaultdict
from fractions import Fraction
from functools import cache
from itertools import product
from math import factorial, prod

import numpy as np


def symmetric(rank, d, draw):
    """A symmetric array of Python numbers."""
    array, drawn = np.empty((d,) * rank, object), {}
    for entry in np.ndindex(array.shape):
        key = tuple(sorted(entry))
        if key not in drawn:
            drawn[key] = draw()
        array[entry] = drawn[key]
    return array


def random_function(random, d, orders):
    """Exact derivatives by order, with a positive definite Hessian."""
    derivatives = {k: symmetric(k, d, lambda: Fraction(random.randint(-6, 6), 3)) for k in orders}
    if 2 in derivatives:
        derivatives[2] = derivatives[2] + (2 * d + 1) * np.eye(d, dtype=int)
    return derivatives


def floats(derivatives, dtype=float):
    return {order: np.asarray(array).astype(dtype) for order, array in derivatives.items()}


def determinant(matrix):
    if not len(matrix):
        return Fraction(1)
    return sum(
        (-1) ** j * matrix[0, j] * determinant(np.delete(matrix[1:], j, 1)) for j in range(len(matrix))
    )


def inverse(matrix):
    """By cofactors."""
    d = len(matrix)
    minors = [
        [determinant(np.delete(np.delete(matrix, j, 0), i, 1)) * (-1) ** (i + j) for j in range(d)]
        for i in range(d)
    ]
    return np.array(minors, object) / determinant(matrix)


# ---- Polynomials in (t, x_1, ..., x_d), as {exponents: coefficient}, kept up to a degree in t


def add(*polynomials):
    total = defaultdict(Fraction)
    for polynomial in polynomials:
        for exponents, coefficient in polynomial.items():
            total[exponents] += coefficient
    return {exponents: c for exponents, c in total.items() if c}


def scale(polynomial, factor, t=0):
    return {(e[0] + t, *e[1:]): c * factor for e, c in polynomial.items()}


def multiply(left, right, degree):
    total = defaultdict(Fraction)
    for (e, a), (f, b) in product(left.items(), right.items()):
        if e[0] + f[0] <= degree:
            total[tuple(map(sum, zip(e, f)))] += a * b
    return total


def constant(value, d):
    return {(0,) * (d + 1): Fraction(value)}


def exponential(small, d, degree):
    total = term = constant(1, d)
    for k in range(1, degree + 1):
        term = scale(multiply(term, small, degree), Fraction(1, k))
        total = add(total, term)
    return total


def taylor_term(tensor, point, degree):
    """The tensor contracted with the point in every slot, over k!. The point's entries are polynomials."""
    d, total = len(point), {}
    for entry in np.ndindex(np.shape(tensor)):
        if list(entry) == sorted(entry):
            term = constant(np.asarray(tensor)[entry] / prod(factorial(entry.count(i)) for i in range(d)), d)
            for i in entry:
                term = multiply(term, point[i], degree)
            total = add(total, term)
    return total


def gaussian_mean(polynomial, covariance):
    """The coefficients, by power of t, of the mean over x ~ N(0, covariance)."""

    @cache
    def moment(indices):
        if not indices:
            return Fraction(1)
        first, rest = indices[0], indices[1:]
        return sum(
            rest.count(j) * covariance[first, j] * moment(rest[: rest.index(j)] + rest[rest.index(j) + 1 :])
            for j in set(rest)
        )

    series = defaultdict(Fraction)
    for (t, *exponents), coefficient in polynomial.items():
        series[t] += coefficient * moment(tuple(i for i, e in enumerate(exponents) for _ in range(e)))
    return series


def laplace_series(h, orders, gradient_order=None, weight=None):
    """[1, c1, c2, ...]: the Laplace correction in powers of 1/n, by expanding the integrand in t = n^-1/2.

    The gradient is h[1] / n^gradient_order, or zero. `weight(point, degree)` multiplies the integrand.
    """
    d, degree = len(h[2]), 2 * orders
    covariance = inverse(h[2])
    point = [{(1, *np.eye(d, dtype=int)[i].tolist()): Fraction(1)} for i in range(d)]
    if gradient_order:
        mean = -covariance.dot(h[1])
        point = [add(point[i], scale(constant(mean[i], d), 1, 2 * gradient_order)) for i in range(d)]
    exponent = add(
        *(scale(taylor_term(h[k], point, degree + 2), -1, -2) for k in range(3, degree + 3) if k in h)
    )
    integrand = exponential(exponent, d, degree)
    if weight:
        integrand = multiply(integrand, weight(point, degree), degree)
    series = gaussian_mean(integrand, covariance)
    return [series[2 * k] for k in range(orders + 1)]


def series_ratio(top, bottom):
    ratio = []
    for k in range(len(top)):
        ratio.append((top[k] - sum(ratio[j] * bottom[k - j] for j in range(k))) / bottom[0])
    return ratio


def series_log(series):
    """Of a series that starts with 1."""
    slope = series_ratio([k * c for k, c in enumerate(series)][1:], series)
    return [0] + [c / (k + 1) for k, c in enumerate(slope)]


def all_pairings(items):
    if not items:
        yield []
        return
    for k in range(1, len(items)):
        for rest in all_pairings(items[1:k] + items[k + 1 :]):
            yield [(items[0], items[k]), *rest]
