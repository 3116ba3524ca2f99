"""Terms as networkx graphs, and expansions as SVG."""

import re
from collections import Counter
from fractions import Fraction
from itertools import combinations
from pathlib import Path
from xml.etree import ElementTree

import networkx as nx
import pytest

import tensorlap as tl
from tensorlap import limits
from tensorlap.printing.layout import arrange

SVG = "{http://www.w3.org/2000/svg}"
PAPER = tl.load("laplace")
MIXED = tl.parse("""
index a, b in N
tensor X_ai, w_a, A_ij, v_i, S_ij symmetric, B_ij symmetric
function h
function K_rs symmetric
scalar alpha
M_ab = X_ai h^ij X_bj
Q_ij = S_ij + B_ij
z_i ~ Normal(0, S_ij)
""")


def graph(expression):
    [term] = MIXED.expand(expression)
    return term.graph()


def built(labels, edges):
    expected = nx.MultiGraph()
    expected.add_nodes_from((node, {"label": label}) for node, label in enumerate(labels))
    expected.add_edges_from((u, v, {"label": label}) for u, v, label in edges)
    return expected


def alike(first, second):
    match = nx.isomorphism
    nodes, edges = match.categorical_node_match("label", None), match.categorical_multiedge_match("label", "")
    return nx.is_isomorphic(first, second, node_match=nodes, edge_match=edges)


def with_ports(multigraph):
    """Each end of an edge becomes a node, labelled by its slot."""
    ported = built([label for _, label in multigraph.nodes(data="label")], [])
    for number, (*_, ends) in enumerate(multigraph.edges(data="ends")):
        for side, (node, slot) in enumerate(ends):
            ported.add_node((number, side), label=slot)
            ported.add_edge(node, (number, side))
        ported.add_edge((number, 0), (number, 1))
    return ported


def marks(element):
    return Counter(child.get("class") for child in element.iter() if child.get("class") not in (None, "term"))


def drawn_terms(picture):
    groups = ElementTree.fromstring(picture).iterfind(".//*[@class='term']")
    return {group.find(SVG + "title").text: group for group in groups}


def texts(element):
    return ["".join(text.itertext()) for text in element.iter(SVG + "text")]


def test_a1_is_the_figure_eight_the_theta_and_the_dumbbell():
    expected = {
        Fraction(-1, 8): built("h", [(0, 0, "h^-1")] * 2),
        Fraction(1, 12): built("hh", [(0, 1, "h^-1")] * 3),
        Fraction(1, 8): built("hh", [(0, 0, "h^-1"), (0, 1, "h^-1"), (1, 1, "h^-1")]),
    }
    graphs = {term.graph().graph["coefficient"]: term.graph() for term in PAPER.expand("a1")}
    assert graphs.keys() == expected.keys()
    assert all(alike(graphs[coefficient], expected[coefficient]) for coefficient in expected)


def test_the_terms_of_a2_are_different_graphs_whose_degrees_are_the_ranks():
    graphs = [term.graph() for term in PAPER.expand("a2")]
    assert not any(nx.is_isomorphic(first, second) for first, second in combinations(graphs, 2))
    assert all(g.degree(node) == len(slots) for g in graphs for node, slots in g.nodes(data="slots"))


SHAPES = [
    ("h^ij v_j", ["i", "v"], [(0, 1, "h^-1")]),
    ("h^ij", ["i", "j"], [(0, 1, "h^-1")]),
    ("delta_ij", ["i", "j"], [(0, 1, "")]),
    ("h^ii", [""], [(0, 0, "h^-1")]),
    ("S_ij v_i v_j", ["S", "v", "v"], [(0, 1, ""), (0, 2, "")]),
    ("h^ij S^jk v_i v_k", ["v", "", "v"], [(0, 1, "h^-1"), (1, 2, "S^-1")]),
    ("A^ij v_i v_j", ["A^-1", "v", "v"], [(0, 1, ""), (0, 2, "")]),
    ("sum_i v_i^3", ["", "v", "v", "v"], [(0, 1, ""), (0, 2, ""), (0, 3, "")]),
    ("sum_a w_a", ["", "w"], [(0, 1, "")]),
    ("(S_ii)^2 alpha d", ["S", "S", "alpha", "d"], [(0, 0, ""), (1, 1, "")]),
    ("w_a M_aa", ["a", "w", "X", "X"], [(0, 1, ""), (0, 2, ""), (0, 3, ""), (2, 3, "h^-1")]),
    ("D_u[K_rr]", ["u", "D[K]"], [(0, 1, ""), (1, 1, "")]),
    ("z_i z_i", ["z", "z"], [(0, 1, "")]),
    ("log(w_a)", ["a", "log(w_a)"], [(0, 1, "")]),
    ("exp(alpha) logdet(S_ij)", ["exp(alpha)", "logdet(S_ij)"], []),
    ("3 n", [], []),
]


@pytest.mark.parametrize(("expression", "labels", "edges"), SHAPES, ids=[shape[0] for shape in SHAPES])
def test_graph_and_picture_of_each_kind_of_factor(expression, labels, edges):
    assert alike(graph(expression), built(labels, edges))
    [term] = drawn_terms(MIXED.expand(expression).draw()).values()
    assert marks(term)["edge"] == len(edges)


def test_the_inverse_of_a_sum_is_an_edge_labelled_by_its_formula():
    [(*_, label)] = graph("Q^ij v_i v_j").edges(data="label")
    assert MIXED.check(f"{label} == Q^ij")


def test_kinds_ranges_and_powers():
    rows = graph("n^-2 sum_a w_a M_ab M_ab")
    assert rows.graph["power"] == -2
    assert Counter(kind for _, kind in rows.nodes(data="kind")) == {"tensor": 5, "hub": 1, "leg": 1}
    assert Counter(range_ for *_, range_ in rows.edges(data="range")) == {"N": 5, "d": 2}
    roots = graph("sqrt(v_i v_i) / alpha")
    powers = sorted((node["label"], node["exponent"]) for _, node in roots.nodes(data=True))
    assert powers == [("alpha", -1), ("v", Fraction(1, 2)), ("v", Fraction(1, 2))]


def test_slots_tell_a_matrix_from_its_transpose():
    cycle, twisted = graph("A_ij A_jk A_ki"), graph("A_ij A_jk A_ik")
    assert alike(cycle, twisted)
    assert not alike(with_ports(cycle), with_ports(twisted))
    assert not alike(with_ports(graph("A_ij")), with_ports(graph("A_ji")))
    assert alike(with_ports(graph("S_ij")), with_ports(graph("S_ji")))


def test_each_term_is_drawn_with_its_coefficient_nodes_and_edges():
    expansion = tl.load("fully_exponential").expand("c")
    drawn = drawn_terms(expansion.draw())
    assert list(drawn) == [str(term) for term in expansion]
    for term, group in zip(expansion, drawn.values()):
        assert marks(group) == {"tensor": len(term.graph()), "edge": term.graph().number_of_edges()}
        paths = [path.get("d") for path in group.iterfind(".//*[@class='edge']")]
        assert len(set(paths)) == len(paths)
        loops = [path for path in paths if path.split()[0][1:] == path.split()[-1]]
        assert len(loops) == nx.number_of_selfloops(term.graph())
        assert str(term.coefficient.denominator) in texts(group)
        assert ("−" in texts(group)) == (term.coefficient < 0)


@pytest.mark.parametrize(
    ("expression", "shown"),
    [
        ("0", {"0"}),
        ("alpha^2/n + O(n^-2)", {"α2", "n−1", "+ O(n−2)"}),
        ("A_ij", {"i", "j", "A", "1", "2", "index in d"}),
        ("(S_ii)^5", {"S", "5", "index in d"}),
        ("sum_a w_a exp(w_a)", {"w", "1", "index in N", "exp(wa)"}),
    ],
)
def test_text_in_a_picture(expression, shown):
    assert set(texts(ElementTree.fromstring(MIXED.expand(expression).draw()))) == shown


def test_two_inverses_have_two_colours():
    [term] = drawn_terms(MIXED.expand("h^ij S^jk v_i v_k").draw()).values()
    assert len({path.get("stroke") for path in term.iterfind(".//*[@class='edge']")}) == 2


@pytest.mark.parametrize("shape", [g for g in nx.graph_atlas_g()[3:209:3] if nx.is_connected(g)], ids=str)
def test_nodes_stay_apart_and_edges_stay_clear_of_them(shape):
    edges = [*shape.edges, (0, 0)]
    points, curves = arrange([11] * len(shape), edges, 52)
    assert min(abs(p - q) for p, q in combinations(points, 2)) > 30
    for (u, v), curve in zip(edges, curves):
        assert (curve.start, curve.end) == (points[u], points[v])
        others = [points[node] for node in shape if node not in (u, v)]
        assert u == v or all(abs(point - other) > 11 for point in curve.samples() for other in others)


def test_draw_writes_what_it_returns(tmp_path):
    a1 = PAPER.expand("a1")
    assert a1.draw(tmp_path / "a1.svg") == (tmp_path / "a1.svg").read_text("utf-8") == a1.draw()
    for path in (tmp_path, tmp_path / "absent" / "a1.svg", 3):
        with pytest.raises(tl.TensorlapError, match="cannot write"):
            a1.draw(path)


def test_limits(monkeypatch):
    with pytest.raises(tl.TensorlapError, match=f"limit of {limits.DRAWN_TERMS} for a picture"):
        MIXED.expand(" + ".join(f"alpha^{k}" for k in range(limits.DRAWN_TERMS + 1))).draw()
    with pytest.raises(tl.TensorlapError, match="limited to"):
        graph("(alpha^1000)^1000")
    monkeypatch.setattr(limits, "DRAWN_NODES", 3)
    with pytest.raises(tl.TensorlapError, match="has 4 nodes"):
        MIXED.expand("sum_i v_i^3").draw()


def test_the_picture_in_the_docs_is_current():
    """To renew it: tensorlap expand laplace a2 --draw docs/a2.svg."""

    def contents(picture):
        # Coordinates may differ in their last digit, and a symmetric diagram in its orientation.
        terms = drawn_terms(picture).items()
        return {
            PAPER.expand(title): (marks(g), sorted(re.findall(r"\w", "".join(texts(g)))))
            for title, g in terms
        }

    saved = (Path(__file__).parents[1] / "docs" / "a2.svg").read_text("utf-8")
    assert contents(saved) == contents(PAPER.expand("a2").draw())
