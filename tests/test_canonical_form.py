"""The canonical form against networkx, and Isserlis' theorem against listing every pairing."""

from collections import Counter
from itertools import combinations
from math import prod
from random import Random

import networkx as nx
import pytest
from oracles import all_pairings

import tensorlap as tl

FORMULAS = tl.parse("""
tensor S_ij symmetric, A_ij, T_ijk symmetric, K_ijkl symmetric(ij, kl), v_i, C_ij symmetric
tensor kappa symmetric
z_i ~ Normal(0, C_ij)
moments mu of z
""")
GROUPS = {"S": (0, 0), "A": (0, 1), "T": (0, 0, 0), "K": (0, 0, 1, 1), "v": (0,)}


def text_of(factors):
    ends = Counter(index for _, indices in factors for index in indices)
    hubs = [index for index, count in ends.items() if count != 2 and index != "i"]
    product = " ".join(f"{name}_{{{' '.join(indices)}}}" for name, indices in factors)
    return (f"sum_{{{' '.join(hubs)}}} " if hubs else "") + product


def graph_of(factors):
    """Every factor, slot and index is a node, so that nothing is shared with the product's own graphs."""
    graph = nx.Graph()
    for position, (name, indices) in enumerate(factors):
        graph.add_node(position, colour=name)
        for slot, index in enumerate(indices):
            graph.add_node((position, slot), colour=f"{name}{GROUPS[name][slot]}")
            graph.add_node(index, colour="free" if index == "i" else "summed")
            graph.add_edges_from([(position, (position, slot)), ((position, slot), index)])
    return graph


def wired(names, random, hub, free):
    slots = sum(len(GROUPS[name]) for name in names)
    ends = ["i"] * free + ["p"] * hub
    ends += [f"k{k // 2}" for k in range(slots - len(ends))]
    random.shuffle(ends)
    return [(name, [ends.pop() for _ in GROUPS[name]]) for name in random.sample(names, len(names))]


@pytest.mark.parametrize("seed", range(40))
def test_terms_merge_exactly_when_their_graphs_are_isomorphic(seed):
    random = Random(seed)
    names = random.choices(random.sample(list(GROUPS), 2), k=3) + ["T"] * (seed % 2)
    products = [wired(names, random, hub=3 * (seed % 4 == 0), free=seed % 3 == 0) for _ in range(10)]
    terms = [(FORMULAS.expand(text_of(factors)), graph_of(factors)) for factors in products]
    for (first, first_graph), (second, second_graph) in combinations(terms, 2):
        assert (first == second) == nx.vf2pp_is_isomorphic(first_graph, second_graph, node_label="colour")


def regular_product(graph, random):
    edges = random.sample(list(graph.edges), graph.number_of_edges())
    vertices = random.sample(list(graph), len(graph))
    return " ".join(
        "kappa_{" + " ".join(f"k{k}" for k, edge in enumerate(edges) if v in edge) + "}" for v in vertices
    )


def test_graphs_that_colour_refinement_cannot_tell_apart():
    random = Random(0)
    rook = nx.cartesian_product(nx.complete_graph(4), nx.complete_graph(4))
    steps = [(0, 1), (1, 0), (1, 1)]
    shrikhande = nx.Graph([((p, q), ((p + r) % 4, (q + s) % 4)) for p, q in rook for r, s in steps])
    graphs = [rook, shrikhande, nx.petersen_graph(), nx.circular_ladder_graph(5), nx.complete_graph(10)]
    graphs += [nx.complete_bipartite_graph(6, 6), nx.hypercube_graph(4), nx.frucht_graph()]
    forms = [{FORMULAS.expand(regular_product(graph, random)) for _ in range(4)} for graph in graphs]
    assert [len(form) for form in forms] == [1] * len(graphs)
    assert len(set().union(*forms)) == len(graphs)


def test_two_triangles_are_not_a_hexagon():
    assert len(FORMULAS.expand("S_ij S_jk S_ki S_lm S_mp S_pl - S_ij S_jk S_kl S_lm S_mp S_ip")) == 2


def cubic_factors(count):
    indices = [f"i{k} j{k} k{k}" for k in range(count)]
    return FORMULAS.expand(" ".join(f"T_{{{each}}}" for each in indices) + f" mu_{{{' '.join(indices)}}}")


@pytest.mark.parametrize(("count", "terms"), [(2, 2), (4, 8), (6, 31), (8, 140), (10, 722)])
def test_cubic_factors_against_one_moment(count, terms):
    expansion = cubic_factors(count)
    assert len(expansion) == terms
    assert sum(term.coefficient for term in expansion) == prod(range(1, 3 * count, 2))


def test_published_multiplicities():
    assert sorted(term.coefficient for term in cubic_factors(4)) == [
        108,
        243,
        324,
        648,
        1296,
        1944,
        1944,
        3888,
    ]


@pytest.mark.parametrize("seed", range(40))
def test_a_moment_is_the_sum_of_its_pairings(seed):
    random = Random(seed)
    names = random.choices(random.sample(list(GROUPS), 2), k=4)
    factors = wired(
        [*names, "K", "K"][: 6 if seed % 2 else 5], random, hub=3 * (seed % 4 == 0), free=seed % 3 == 0
    )
    # The last factors are cut out, and a moment takes their place.
    cut = [factor for factor in factors if factor[0] == "K"][: 1 + seed % 2]
    rest = [factor for factor in factors if not any(factor is other for other in cut)]
    legs = [index for _, indices in cut for index in indices]
    listed = " + ".join(text_of([*rest, *(("C", pair) for pair in pairs)]) for pairs in all_pairings(legs))
    assert FORMULAS.expand(text_of([*rest, ("mu", legs)])) == FORMULAS.expand(listed)


@pytest.mark.parametrize(
    "claim",
    [
        "A^ij A_jk == delta_ik == A_ij A^jk",
        "S^ij S_kj == delta_ik",
        "A^ij A_ji == d == delta_ij delta_ji",
        "A^ij A_jk A^kl == A^il",
        "sum_i delta_ii v_i == sum_i v_i",
        "sum_ij delta_ij v_i v_j v_j == sum_i v_i^3",
        "K_ijkl == K_jilk",
    ],
)
def test_identities_of_the_canonical_form(claim):
    assert FORMULAS.check(claim)


@pytest.mark.parametrize(
    "claim", ["A^ij A_kj == delta_ik", "A^ij A_ij == d", "K_ijkl == K_klij", "A^ij == A^ji"]
)
def test_nothing_is_more_symmetric_than_declared(claim):
    assert FORMULAS.check(claim)[0].status == "fails"
