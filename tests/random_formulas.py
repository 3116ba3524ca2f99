"""Seeded random expressions, each with its text and a brute-force way to evaluate it.

Nothing here imports tensorlap. An evaluator takes the data and a value for each free index, and sums
with plain loops.
"""

from fractions import Fraction
from itertools import count, product
from math import factorial, prod

import numpy as np
from oracles import all_pairings, inverse, random_function, symmetric

DECLARATIONS = """
index a in N
function h
tensor A_ij, S_ij symmetric, T_ijk symmetric, K_ijk symmetric(jk), U_ijk, v_i, X_ai, w_a
scalar x
z_i ~ Normal(0, h^ij)
moments mu of z
"""
ROWS = 3
BY_RANK = {
    1: ["v_", "h_"],
    2: ["A_", "S_", "h_", "h^", "A^", "S^", "delta_"],
    3: ["T_", "K_", "U_", "h_"],
    4: ["h_"],
}


def random_data(random, d):
    def draw():
        return Fraction(random.randint(-5, 5), random.randint(1, 3))

    def array(*shape):
        return np.array([draw() for _ in range(prod(shape))], object).reshape(shape)

    heavy = 6 * d * np.eye(d, dtype=int)
    return {
        "h": random_function(random, d, range(1, 9)),
        "A": array(d, d) + heavy,
        "S": symmetric(2, d, draw) - heavy,
        "T": symmetric(3, d, draw),
        "K": np.stack([symmetric(2, d, draw) for _ in range(d)]),
        "U": array(d, d, d),
        "v": array(d),
        "X": array(ROWS, d),
        "w": array(ROWS),
        "x": draw(),
    }


class World:
    """The data as an evaluator reads them."""

    def __init__(self, data):
        self.d = len(data["v"])
        self.arrays = {f"{name}_": data[name] for name in "ASTKUvXw"} | {
            "delta_": np.eye(self.d, dtype=object)
        }
        self.arrays |= {"A^": inverse(data["A"]), "S^": inverse(data["S"]), "h^": inverse(data["h"][2])}
        self.h, self.x = data["h"], data["x"]

    def entry(self, name, values):
        if name == "mu_":
            return sum(prod(self.arrays["h^"][pair] for pair in pairs) for pairs in all_pairings(values))
        return (self.h[len(values)] if name == "h_" else self.arrays[name])[values]

    def assignments(self, indices):
        ranges = [range(ROWS if index[0] == "a" else self.d) for index in indices]
        return [dict(zip(indices, values)) for values in product(*ranges)]

    def table(self, evaluate, free):
        values = [evaluate(self, assignment) for assignment in self.assignments(free)]
        return np.array(values, object).reshape((self.d,) * len(free))


class Generator:
    def __init__(self, random):
        self.random = random
        self.numbers = count(1)

    def index(self, letter="k"):
        return f"{letter}{next(self.numbers)}"

    def expression(self, free, depth=2):
        terms = [
            (
                Fraction(self.random.choice([-3, -1, 1, 2, 5]), self.random.randint(1, 4)),
                *self.term(free, depth),
            )
            for _ in range(self.random.choice([1, 1, 2, 3]))
        ]
        text = " + ".join(f"{coefficient} * {text}" for coefficient, text, _ in terms)
        return text, lambda world, at: sum(c * evaluate(world, at) for c, _, evaluate in terms)

    def term(self, free, depth):
        random = self.random
        pairs = [self.index() for _ in range(random.randint(0, 1 + depth))]
        hubs = [self.index() for _ in range(random.random() < 0.2)]
        rows = [self.index("a") for _ in range(random.choice([0, 0, 0, 1, 2]))]
        ends = [*free, *pairs, *pairs, *hubs * random.choice([1, 3, 4])]
        random.shuffle(ends)
        factors = [self.tensor("w_", [row]) for row in rows] or [("x", lambda world, at: world.x)]
        while ends:
            rank = 1 if rows and random.random() < 0.6 else random.choice([1, 2, 2, 2, 3, 3, 4, 4, 6])
            taken, ends = ends[:rank], ends[rank:]
            factors.append(self.factor(taken, rows, depth))
        if depth and random.random() < 0.25:
            text, inner = self.expression([], 0)
            factors.append((f"(1 + ({text})^2)^-1", lambda world, at: 1 / (1 + inner(world, at) ** 2)))
        random.shuffle(factors)
        summed = f"sum_{{{' '.join(hubs + rows)}}} " if hubs + rows else ""

        def evaluate(world, at):
            each = world.assignments(pairs + hubs + rows)
            return sum(prod(factor(world, at | more) for _, factor in factors) for more in each)

        return summed + " ".join(text for text, _ in factors), evaluate

    def factor(self, indices, rows, depth):
        rank, random = len(indices), self.random
        if rank == 1 and rows:
            return self.tensor("X_", [random.choice(rows), *indices])
        if depth and rank <= 2 and len(set(indices)) == rank and random.random() < 0.3:
            text, evaluate = self.expression(indices, 0)
            return f"({text})", evaluate
        return self.tensor(
            random.choice(BY_RANK.get(rank, ["h_"]) + ["mu_"] * (rank % 2 == 0) * (rank // 2)), indices
        )

    def tensor(self, name, indices):
        return f"{name}{{{' '.join(indices)}}}", lambda world, at: world.entry(
            name, tuple(at[i] for i in indices)
        )


class Jet:
    """A power series in t with exact coefficients, up to t^2."""

    def __init__(self, *coefficients):
        self.c = (*coefficients, 0, 0)[:3]

    @staticmethod
    def of(value):
        return value if isinstance(value, Jet) else Jet(value)

    def __add__(self, other):
        return Jet(*(a + b for a, b in zip(self.c, Jet.of(other).c)))

    def __mul__(self, other):
        return Jet(*(sum(self.c[j] * Jet.of(other).c[k - j] for j in range(k + 1)) for k in range(3)))

    def __pow__(self, exponent):
        return prod([self] * exponent)

    def __rtruediv__(self, other):
        a, b, c = map(Fraction, self.c)
        return Jet(1 / a, -b / a**2, b**2 / a**3 - c / a**2) * other

    def __truediv__(self, other):
        return self * (1 / other)

    __radd__, __rmul__ = __add__, __mul__


def moved(data, direction):
    """The data at θ = t times a direction, where h is the polynomial with the given derivatives."""

    def at(order):
        terms = [data["h"][order], data["h"][order + 1].dot(direction)]
        terms.append(data["h"][order + 2].dot(direction).dot(direction) / factorial(2))
        return np.frompyfunc(Jet, 3, 1)(*terms)

    return data | {"h": {order: at(order) for order in range(1, 7)}}
