"""A plan as a table that people can read."""

from collections.abc import Iterator, Sequence
from string import ascii_letters

from tensorlap.errors import describe_bytes
from tensorlap.planning import nodes
from tensorlap.planning.costs import Costs, flops, total
from tensorlap.planning.layouts import Batch
from tensorlap.planning.nodes import Node, in_order, unknown
from tensorlap.planning.physical import Copy, Loop, Pick, Plan
from tensorlap.planning.plan import peak_bytes, time

LETTERS = ascii_letters[8:26] + ascii_letters[:8] + ascii_letters[26:]


class Explanation(str):
    """The steps of a plan as text. `flops`, `peak_bytes` and a rough guess at `seconds` hold its totals."""

    flops: int
    peak_bytes: int
    seconds: float

    def __repr__(self) -> str:
        return str(self)


def explain(plan: Plan, outputs: int, costs: Costs, batch: Batch, arguments: Sequence[str]) -> Explanation:
    """The steps behind the first `outputs` results are listed. The totals cover the checks too."""
    results = [(plan.shared + plan.varying)[place] for place in plan.places[:outputs]]
    varying = [node for node in results if node in plan.varying]
    read = [node.position - len(arguments) for node in in_order(varying) if isinstance(node, nodes.Read)]
    shared = [node for k, node in enumerate(plan.shared) if k in read or node in results]
    names: dict[Node, str] = {}
    rows = [("step", "shape", "flops", "operation"), *_rows(shared, arguments, "t", "", names)]
    rows += _rows(varying, [*arguments, *(names.get(node, "") for node in plan.shared)], "u", "", {})
    widths = [max(len(row[column]) for row in rows) for column in range(3)]
    lines = [f"{a:<{widths[0]}}  {b:<{widths[1]}}  {c:>{widths[2]}}  {d}" for a, b, c, d in rows]
    if plan.problems != 1:
        how = f"{plan.chunk:,} at a time with the batch axis last" if plan.chunk else "one at a time"
        lines.append(f"batch: {plan.problems:,} problems, {how}, by the steps u")
    count = int(total(plan.shared, flops) + plan.passes * total(plan.varying, flops))
    checks = count - int(total(shared, flops) + plan.passes * total(varying, flops))
    if checks:
        lines.append(f"checks: {checks:,} flops")
    peak = peak_bytes(plan, costs, batch)
    lines.append(f"total: {count:,} flops, peak memory {describe_bytes(peak)} beyond the inputs")
    text = Explanation("\n".join(lines))
    text.flops, text.peak_bytes, text.seconds = count, peak, time(plan, costs) / 1e9
    return text


def _rows(
    results: list[Node], arguments: Sequence[str], prefix: str, indent: str, names: dict[Node, str]
) -> Iterator[tuple[str, str, str, str]]:
    made = 0
    for node in in_order(results):
        if isinstance(node, nodes.Read):
            names[node] = arguments[node.position]
        elif isinstance(node, nodes.Contract) and node.subscripts == (node.axes,):
            names[node] = names[node.operands[0]]
        else:
            made += 1
            names[node] = f"{prefix}{made}"
            operands = [names[operand] for operand in node.operands]
            shape = "" if isinstance(node, Loop) else "x".join(map(str, node.shape)) or "scalar"
            yield indent + names[node], shape, f"{flops(node):,}", _describe(node, operands)
            if isinstance(node, Loop):
                yield from _rows(node.bodies[node.width], operands, f"{names[node]}.", indent + "  ", {})


def _describe(node: Node, operands: list[str]) -> str:
    def letters(labels: Sequence[int]) -> str:
        return "".join(LETTERS[label] for label in labels)

    def indexed(node: nodes.Indexed) -> list[str]:
        return [f"{name}_{letters(at)}" if at else name for name, at in zip(operands, node.subscripts)]

    match node:
        case nodes.Contract():
            return " ".join(indexed(node)) + (f" -> {letters(node.axes)}" if node.rank else "")
        case nodes.Sum():
            terms = " + ".join(f"{c} {name}" for c, name in zip(node.coefficients[:4], indexed(node)))
            return terms.replace("+ -", "- ") + (f" + ... ({len(operands)} terms)" if operands[4:] else "")
        case nodes.Power():
            return f"{operands[0]}^({node.exponent})"
        case nodes.Map():
            return f"{node.function}({operands[0]})"
        case nodes.Fill():
            return str(node.value)
        case nodes.Gather():
            return f"from {operands[0]}: {node.sources.about}"
        case nodes.Monomials():
            return f"the distinct products of {node.degree} entries in each column of {operands[0]}"
        case nodes.Scatter():
            return f"{operands[0]}, added up by {node.targets.about}"
        case nodes.SparseProduct():
            return f"sparse {operands[1]} times {operands[0]}"
        case nodes.SparseMatrix():
            return f"{operands[0]} as a dense matrix"
        case nodes.Root():
            return f"Cholesky factor of {'the inverse of ' * node.inverted}{operands[0]}"
        case nodes.Invert():
            return f"inverse({', '.join(operands)})"
        case nodes.Ask():
            return f"derivative {node.order} of {operands[0]}, with {node.loops} pair(s) traced"
        case Loop():
            return f"loop over {node.extent:,} in slices of {node.width:,}:"
        case Pick():
            return f"result {node.position + 1} of {operands[0]}"
        case nodes.Pi() | nodes.Identity() | nodes.Tabulated():
            return type(node).__name__.lower()
        case _ if isinstance(node, nodes.MatrixNode | nodes.Largest | nodes.Magnitude | Copy):
            return f"{type(node).__name__.lower()}({', '.join(operands)})"
    raise unknown(node, "explain")
