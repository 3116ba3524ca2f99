"""A plan as a table that people can read."""

from collections.abc import Iterator, Sequence
from string import ascii_letters

from tensorlap.planning.plan import Plan, describe_bytes
from tensorlap.planning.steps import Step, in_order

_LETTERS = ascii_letters[8:26] + ascii_letters[:8] + ascii_letters[26:]


class Explanation(str):
    """The steps of a plan as text. `flops` and `peak_bytes` hold its totals."""

    flops: int
    peak_bytes: int

    def __repr__(self) -> str:
        return str(self)


def explain(plan: Plan, arguments: Sequence[str]) -> Explanation:
    """`arguments` names the arrays that the plan is called with."""
    rows = [("step", "shape", "flops", "operation"), *_rows(plan.results, arguments, "t", "")]
    widths = [max(len(row[column]) for row in rows) for column in range(3)]
    lines = [f"{a:<{widths[0]}}  {b:<{widths[1]}}  {c:>{widths[2]}}  {d}" for a, b, c, d in rows]
    problems = plan.budget.problems
    if problems != 1:
        how = f"{plan.chunk:,} at a time with the batch axis last" if plan.chunk else "each by these steps"
        lines.append(f"batch: {problems:,} problems, {how}")
    lines.append(
        f"total: {plan.flops:,} flops, peak memory {describe_bytes(plan.peak_bytes)} beyond the inputs"
    )
    text = Explanation("\n".join(lines))
    text.flops, text.peak_bytes = plan.flops, plan.peak_bytes
    return text


def _rows(
    results: list[Step], arguments: Sequence[str], prefix: str, indent: str
) -> Iterator[tuple[str, ...]]:
    names: dict[Step, str] = {}
    made = 0
    for step in in_order(results):
        if step.operation == "input":
            names[step] = arguments[step.detail]
            continue
        made += 1
        names[step] = f"{prefix}{made}"
        operands = [names[operand] for operand in step.operands]
        shape = "" if step.operation == "loop" else "x".join(map(str, step.shape)) or "scalar"
        yield indent + names[step], shape, f"{step.flops:,}", _describe(step, operands)
        if step.operation == "loop":
            yield from _rows(
                step.detail.bodies[step.detail.width], operands, f"{names[step]}.", indent + "  "
            )


def _describe(step: Step, operands: list[str]) -> str:
    def letters(labels: Sequence[int]) -> str:
        return "".join(_LETTERS[label] for label in labels)

    indexed = [
        f"{name}_{letters(labels)}" if labels else name for name, labels in zip(operands, step.subscripts)
    ]
    match step.operation:
        case "contract":
            return " ".join(indexed) + (f" -> {letters(range(step.rank))}" if step.rank else "")
        case "combine":
            terms = " + ".join(f"{c} {name}" for c, name in zip(step.detail[:4], indexed)).replace(
                "+ -", "- "
            )
            return terms + (f" + ... ({len(indexed)} terms)" if len(indexed) > 4 else "")
        case "map":
            return (
                f"{step.detail}({operands[0]})"
                if isinstance(step.detail, str)
                else f"{operands[0]}^({step.detail})"
            )
        case "fill":
            return str(step.detail)
        case "root":
            return f"Cholesky factor of {'the inverse of ' * step.detail}{operands[0]}"
        case "trace":
            return (
                f"{operands[0]} with {step.detail} pair(s) traced by {operands[1]}, from its distinct entries"
            )
        case "monomials":
            return f"the distinct products of {step.detail} entries in each row of {operands[0]}"
        case "ask":
            return f"derivative {step.detail[0]} of {operands[0]}, with {step.detail[1]} pair(s) traced"
        case "loop":
            return f"loop over {step.detail.extent:,} in slices of {step.detail.width:,}:"
        case "pick":
            return f"result {step.detail + 1} of {operands[0]}"
    return f"{step.operation}({', '.join(operands)})"
