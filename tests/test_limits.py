"""Input past a stated limit is refused, and nothing typed at random gives anything but our own error."""

import re
from random import Random

import numpy as np
import pytest
from oracles import floats
from random_formulas import DECLARATIONS, Generator, random_data

import tensorlap as tl

FORMULAS = tl.parse("use laplace\nassume h_i = 0\nscalar x, y, u, v, w\ntensor kappa symmetric")


@pytest.mark.parametrize(
    "text",
    [
        "(" * 5000 + "x" + ")" * 5000,
        "10^(10^9)",
        "((10^1000)^1000)^1000",
        "((x^1000)^1000)^1000",
        "1e999999999",
        "9" * 5000,
        "mu_{" + " ".join(f"i{k}" for k in range(22)) + "}",
        "E[" + " ".join(f"z_i{k}" for k in range(22)) + "]",
        "coefficient(correction, n^-12)",
        "log(correction) + O(n^-13)",
        "exp(x/n) + O(n^-1000)",
        "(x + y + u + v + w + d + pi + n + 1)^1000",
        "sum_i h_ii^1000 kappa_i^1000 kappa_ii^1000",
        "kappa_i h_jk [99999999999]",
        "x" + " " * 20_000_001,
    ],
    ids=lambda text: text[:20],
)
def test_past_a_limit(text):
    with pytest.raises(tl.TensorlapError, match="limit"):
        FORMULAS.expand(text)


def test_below_the_limits():
    assert FORMULAS.check("(" * 100 + "x" + ")" * 100 + " == x")
    assert FORMULAS.compile("exp(-" * 100 + "x" + ")" * 100)(x=1) == pytest.approx(0.5671432904)
    assert FORMULAS.compile("(1 + x " * 100 + ")" * 100)(x=0.5) == pytest.approx(2)
    assert len(FORMULAS.expand("(x + y)^200")) == 201
    assert (
        FORMULAS.compile(" + ".join(f"x^{k} y^{j}" for k in range(60) for j in range(60)))(x=1, y=1) == 3600
    )
    assert len(FORMULAS.expand("E[(kappa_i z_i)^80]")) == 1


def test_a_long_chain_of_definitions():
    chain = "scalar x\nf0 = x\n" + "\n".join(f"f{k + 1} = (f{k} + 1) x" for k in range(1000))
    formulas = tl.parse(chain)
    assert formulas.compile("f1000")(x=0.5) == pytest.approx(1)
    with pytest.raises(tl.TensorlapError, match="too deeply"):
        formulas.expand("f1000 + O(1/n)")


def test_definitions_that_double_cost_no_more_than_their_text():
    chain = "scalar x\nf0 = x\n" + "\n".join(f"f{k + 1} = (f{k} + 1) (f{k} - 1) / 2" for k in range(40))
    assert tl.parse(chain).compile("f40")(x=0.5) == pytest.approx(1 - 2**0.5)


def test_a_printed_order_parses_back():
    fourth = FORMULAS.expand("coefficient(log(correction), n^-4)")
    assert FORMULAS.expand(str(fourth)) == fourth


SPLINTERS = [
    *'+-*/^_()[]{},=~:"\\\n 0123nhdEDOαμ',
    *(
        "exp(",
        "log(",
        "sqrt(",
        "logdet(",
        "inverse(",
        "E[",
        "D_k1[",
        "sum_k1 ",
        "sum_a1 ",
        "shift(",
        "[2]",
        "^-1",
        "^0",
    ),
    *(
        " + O(1/n)",
        ", v_i / n)",
        "replace(",
        ", h = x)",
        "coefficient(",
        ", 1/n)",
        "z_k1 ",
        "/ n",
        "\\frac",
        "^(1/2)",
    ),
    *(
        "delta_{a1 a2}",
        " == ",
        "tensor ",
        "assume ",
        "index ",
        " symmetric",
        "function ",
        "moments ",
        "use ",
        "h^ij",
        " 0 ",
    ),
]
WRAPPERS = [
    *(
        "exp({} / n)",
        "log(1 + {} / n)",
        "sqrt({})",
        "1 / ({})",
        "E[({}) z_p z_p]",
        "D_pp[{}]",
        "shift({}, v_p / n)",
    ),
    *("E[shift({}, z_p / n)]", "coefficient({}, 1/n)", "replace({}, A = S)", "logdet(A_pq + ({}) S_pq / n)"),
    *("sum_a w_a shift({}, X_ap / n)", "inverse(A_pq ({}) + S_pq) A_pq", "({}) [1]", "({})^(x)", "{} - 1"),
]


def mutated(text, random):
    pieces = re.findall(r"\w+|.", text, re.DOTALL)
    for _ in range(random.choice([0, 1, 1, 2, 4])):
        at = random.randrange(len(pieces))
        pieces[at : at + random.randint(0, 2)] = [random.choice([*SPLINTERS, "", random.choice(pieces)])]
    return "".join(pieces)


def fuzz(seed):
    """How many of four uses gave a result. Any exception but ours escapes."""
    random = Random(seed)
    text, _ = Generator(random).expression([], 0)
    for _ in range(random.randint(0, 2)):
        text = random.choice(WRAPPERS).format(text)
    text = (
        mutated(text + random.choice(["", " + O(n^-2)"]), random)
        if seed % 2
        else text + " + O(n^-2)" * (seed % 4 > 0)
    )
    data = random_data(random, 2)
    if seed % 3:
        data = {name: floats(x) if name == "h" else np.asarray(x).astype(float) for name, x in data.items()}
    header = mutated(DECLARATIONS, random) if seed % 5 == 0 else DECLARATIONS
    results = 0
    for use in (
        lambda formulas: formulas.expand(text).latex(),
        lambda formulas: formulas.compile(text)(**data, n=3),
        lambda formulas: str(formulas.check(f"{text} == x")),
        lambda formulas: formulas.check(f"{text} == {formulas.expand(text)}"),
    ):
        try:
            assert use(tl.parse(header)) is not None
            results += 1
        except tl.TensorlapError as error:
            assert str(error)
    return results


def test_fuzzed_text_gives_a_result_or_our_error():
    results = sum(map(fuzz, range(250)))
    assert 200 < results < 800
