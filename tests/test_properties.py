"""Random expressions against brute-force summation and exact differentiation."""

from fractions import Fraction
from random import Random

import numpy as np
import pytest
from oracles import floats
from random_formulas import DECLARATIONS, Generator, Jet, World, moved, random_data

import tensorlap as tl

FORMULAS = tl.parse(DECLARATIONS)


def case(seed, d=2, depth=2):
    random = Random(seed)
    free = ["i", "j"][: random.choice([0, 0, 1, 2])]
    text, evaluate = Generator(random).expression(free, depth)
    return text, evaluate, free, random_data(random, d)


def as_floats(data):
    return {name: floats(x) if name == "h" else np.asarray(x).astype(float) for name, x in data.items()}


def outer_powers(rows, weights, order):
    return np.einsum(
        weights, [0], *[x for k in range(order) for x in (rows, [0, k + 1])], range(1, order + 1)
    )


def assert_close(found, expected):
    expected = np.asarray(expected).astype(float)
    np.testing.assert_allclose(
        found, np.broadcast_to(expected, np.shape(found)), rtol=1e-8, atol=1e-9 * (1 + abs(expected).max())
    )


@pytest.mark.parametrize("seed", range(120))
def test_compiled_values_agree_with_brute_force(seed):
    text, evaluate, free, data = case(seed, d=2 + seed % 5 // 4)
    expected = World(data).table(evaluate, free)
    compiled = FORMULAS.compile(text)
    if compiled.inputs:
        assert np.all(compiled(**data) == expected), text
    assert_close(compiled(**as_floats(data)), expected)


@pytest.mark.parametrize("seed", range(200, 250))
def test_batches_agree_with_their_problems(seed):
    text, _, _, _ = case(seed)
    random = Random(seed)
    problems = [as_floats(random_data(random, 3 if seed % 3 else 2)) for _ in range(2)] * 3
    shared = {name: x for name, x in problems[0].items() if random.random() < 0.4}
    stacked = {name: np.stack([p[name] for p in problems]) for name in problems[0] if name != "h"}
    stacked["h"] = {k: np.stack([p["h"][k] for p in problems]) for k in range(1, 9)}
    compiled = FORMULAS.compile(text)
    together, apart = compiled(**stacked | shared), [compiled(**problem | shared) for problem in problems]
    assert_close(np.broadcast_to(together, np.shape(apart)), apart)


@pytest.mark.parametrize("seed", range(300, 360))
def test_factored_inputs_and_slices_agree_with_dense_ones(seed):
    text, _, _, data = case(seed, d=3)
    data, random = as_floats(data), np.random.default_rng(seed)
    rows, weights = random.normal(size=(40, 3)), {k: random.uniform(0.1, 1, 40) / 40 for k in range(1, 9)}
    data |= {"X": rows, "w": weights[1]}
    dense = {k: outer_powers(rows, weights[k], k) for k in range(1, 7)}
    mixed = {k: tl.Factored(rows, weights[k]) if random.random() < 0.8 else dense[k] for k in dense}
    expected = FORMULAS.compile(text)(**data | {"h": dense})
    assert_close(FORMULAS.compile(text)(**data | {"h": mixed}), expected)
    assert_close(FORMULAS.compile(text, memory_limit=12_000)(**data | {"h": mixed}), expected)


@pytest.mark.parametrize("seed", range(400, 460))
def test_expansions_print_parse_back_and_keep_their_value(seed):
    text, evaluate, free, data = case(seed)
    expansion = FORMULAS.expand(text)
    assert FORMULAS.expand(str(expansion)) == expansion == FORMULAS.expand(expansion.latex())
    assert FORMULAS.check(f"{text} == {expansion}")
    assert_close(FORMULAS.compile(str(expansion))(**as_floats(data)), World(data).table(evaluate, free))


@pytest.mark.parametrize("seed", range(500, 560))
def test_a_verdict_agrees_with_exact_arithmetic(seed):
    """One tensor's indices are swapped, which is sometimes a symmetry and sometimes a slip."""
    text, _, _, data = case(seed, d=4, depth=1)
    opening = [k for k, character in enumerate(text) if character == "{" and text[k - 4 : k] != "sum_"]
    start = Random(seed).choice(opening or [None])
    swapped = text
    if start and "a" not in (indices := text[start + 1 : text.index("}", start)]):
        swapped = text[: start + 1] + " ".join(indices.split()[::-1]) + text[start + 1 + len(indices) :]
    data["x"] = Fraction(7, 3)
    equal = np.all(FORMULAS.compile(text)(**data) == FORMULAS.compile(swapped)(**data))
    [verdict] = FORMULAS.check(f"{text} == {swapped}")
    assert verdict.status == ("holds" if equal else "fails")


@pytest.mark.parametrize("seed", range(600, 640))
def test_derivative_and_shift_agree_with_exact_differentiation(seed):
    text, evaluate, free, data = case(seed, depth=1)
    text = f"({text}) (h_p v_p)"
    world = World(moved(data, data["v"]))
    jets = world.table(lambda world, at: Jet.of(evaluate(world, at)) * world.h[1].dot(data["v"]), free)
    value, slope, curve = (np.frompyfunc(lambda jet, k=k: jet.c[k], 1, 1)(jets) for k in range(3))
    first, second, series = FORMULAS.compile(
        f"D_q[{text}] v_q", f"D_qr[{text}] v_q v_r / 2", f"shift({text}, v_q / n) + O(n^-3)"
    )(**data, n=7)
    assert np.all(first == slope)
    assert np.all(second == curve)
    assert np.all(series == value + slope * Fraction(1, 7) + curve * Fraction(1, 49))


def test_a_diagonal_is_not_symmetric_with_the_other_axes():
    data = random_data(Random(0), 2)
    h, inverse = floats(data["h"]), np.linalg.inv(floats(data["h"])[2])
    assert_close(FORMULAS.compile("h_kklm h^il h^jm")(h=h), np.einsum("kklm,il,jm", h[4], inverse, inverse))


def wired_terms(random):
    """Tensors joined mostly through inverses, with some plain joins, hubs and free indices."""
    free = ["i", "j"][: random.choice([0, 0, 1, 2])]
    terms = []
    for _ in range(random.randint(1, 4)):
        tensors = random.choices(
            ["h1", "h2", "h3", "h3", "h4", "h5", "T3", "K3", "A2", "v1"], k=random.randint(1, 4)
        )
        letters = iter("klmopqrstuwyzKLMOPQRSTUVWYZ")
        slots, ends, edges, hubs = sum(int(name[1]) for name in tensors), [], [], ""
        for index in free:
            ends.append(next(letters) if random.random() < 0.5 else index)
            edges += [("h^", index + ends[-1])] * (ends[-1] != index)
        while (slots - len(ends)) % 2 or len(ends) > slots:
            tensors, slots = [*tensors, "v1"], slots + 1
        while len(ends) < slots:
            kind, first = random.choice(["h^"] * 5 + ["S_", "plain", "hub"]), next(letters)
            if kind == "hub" and slots - len(ends) >= 4:
                ends, hubs = ends + [first] * 4, hubs + first
            else:
                ends += [first, first if kind in ("plain", "hub") else next(letters)]
                edges += [(kind, "".join(ends[-2:]))] * (ends[-1] != first)
        random.shuffle(ends)
        factors = [(name[0] + "_", "".join(ends.pop() for _ in range(int(name[1])))) for name in tensors]
        terms.append((hubs, factors + edges))
    text = " + ".join(
        f"sum_{{{' '.join(hubs)}}} " * bool(hubs)
        + " ".join(f"{name}{{{' '.join(at)}}}" for name, at in factors)
        for hubs, factors in terms
    )

    def einsum(data):
        def array(name, at):
            return (
                np.linalg.inv(data["h"][2])
                if name == "h^"
                else data["h"][len(at)]
                if name == "h_"
                else data[name[0]]
            )

        return sum(
            np.einsum(
                ",".join(at for _, at in factors) + "->" + "".join(free),
                *(array(*f) for f in factors),
                optimize="greedy",
            )
            for _, factors in terms
        )

    return text, einsum


@pytest.mark.parametrize("seed", range(700, 800))
def test_every_layout_of_a_diagram_agrees_with_einsum(seed):
    random, numbers = Random(seed), np.random.default_rng(seed)
    text, einsum = wired_terms(random)
    d = random.choice([2, 3, 4])
    data = {"A": numbers.normal(size=(d, d)), "v": numbers.normal(size=d)}
    rows, weights = numbers.normal(size=(25, d)), {k: numbers.uniform(0.1, 1, 25) / 25 for k in range(1, 7)}
    data["h"] = {k: outer_powers(rows, w, k) for k, w in weights.items()}
    data |= {name: outer_powers(rows, numbers.normal(size=25), k) for name, k in (("S", 2), ("T", 3))}
    data["K"] = np.stack([outer_powers(rows, numbers.normal(size=25), 2) for _ in range(d)])
    expected, formula = einsum(data), FORMULAS.compile(text)

    def sometimes_stacked(array):
        return np.stack([array] * 6) if random.random() < 0.8 else array

    batched = {name: sometimes_stacked(array) for name, array in data.items() if name != "h"}
    stacked_rows = sometimes_stacked(rows)
    factored = {
        k: tl.Factored(rows, w) if random.random() < 0.8 else data["h"][k] for k, w in weights.items()
    }
    assert_close(formula(**data), expected)
    assert_close(formula(**data | {"h": factored}), expected)
    assert_close(FORMULAS.compile(text, memory_limit=30_000)(**data | {"h": factored}), expected)
    assert_close(
        formula(**batched, h={k: sometimes_stacked(array) for k, array in data["h"].items()}), expected
    )
    assert_close(
        formula(
            **batched, h={k: tl.Factored(stacked_rows, sometimes_stacked(w)) for k, w in weights.items()}
        ),
        expected,
    )
