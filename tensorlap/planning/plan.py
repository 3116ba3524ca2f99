"""Puts the planning passes together, and fits the result into memory."""

from dataclasses import dataclass, replace

from tensorlap import limits
from tensorlap.algebra.operations import FIRST, SECOND, innermost_first
from tensorlap.errors import TensorlapError
from tensorlap.planning.builder import Operand
from tensorlap.planning.layouts import Argument, FactoredArgument, Layout, Setting
from tensorlap.planning.lowering import Lowering
from tensorlap.planning.program import Program
from tensorlap.planning.slicing import sliced
from tensorlap.planning.steps import Step, in_order, peak_entries

# Entries. A slice stays in the last-level cache, and a chunk of a batch in the one before it.
_SLICE = 2**19
_CHUNK = 2**19
_FEWEST_IN_CHUNK = 4
#: With more brackets and functions than this, planning from the outside in could recurse too deeply.
_SHALLOW = 20


@dataclass(frozen=True)
class Plan:
    #: The outputs, and then what each condition needs looked at.
    results: list[Step]
    #: The number of problems, and how many run at once with the batch axis last (0: one at a time).
    problems: int
    chunk: int
    peak_bytes: int

    @property
    def flops(self) -> int:
        chunks = -(-self.problems // self.chunk) if self.chunk else self.problems
        return sum(
            step.flops * (self.problems if step.batched else chunks) for step in in_order(self.results)
        )


@dataclass(frozen=True)
class Budget:
    problems: int
    item_bytes: int
    memory_limit: int
    #: Whether every problem's intermediates are held at once, as they are in JAX and PyTorch.
    all_at_once: bool = False


def make_plan(program: Program, setting: Setting, budget: Budget, with_conditions: bool) -> Plan:
    """A batch of small problems runs in chunks. Anything else runs a problem at a time, sliced to fit."""

    def alone() -> list[Step]:
        layouts = {head: _unbatched(layout) for head, layout in setting.layouts.items()}
        return _lower(program, replace(setting, layouts=layouts), with_conditions)

    can_chunk = all(isinstance(layout, Argument | FactoredArgument) for layout in setting.layouts.values())
    if setting.native and can_chunk and budget.problems >= _FEWEST_IN_CHUNK:
        together = _chunked(_lower(program, setting, with_conditions), budget)
        if together and _time(together) < 50_000 * budget.problems:
            return together
        single = _one_at_a_time(alone(), setting, budget)
        return together if together and _time(together) < _time(single) else single
    return _one_at_a_time(alone(), setting, budget)


def _unbatched(layout: Layout) -> Layout:
    if isinstance(layout, FactoredArgument):
        return FactoredArgument(*(argument._replace(batched=False) for argument in layout))
    return layout._replace(batched=False) if isinstance(layout, Argument) else layout


def _time(plan: Plan) -> float:
    chunks = plan.problems / max(plan.chunk, 1)
    return sum(step.time * (plan.problems if step.batched else chunks) for step in in_order(plan.results))


def _lower(program: Program, setting: Setting, with_conditions: bool) -> list[Step]:
    definite = [c.subject.as_factor() for c in program.conditions if c.requirement == "definite"]
    lowering = Lowering(setting, [factor[0] for factor in definite if factor])
    polynomials = [output.polynomial for output in program.outputs]
    nest = innermost_first(polynomials)
    for head in nest if len(nest) > _SHALLOW else ():
        lowering.prepare([head.argument])
    lowering.prepare(polynomials)
    # Each output is a step of its own, so that no two results are one array.
    results = [replace(lowering.polynomial(*output)) for output in program.outputs]
    for requirement, subject, over in program.conditions if with_conditions else ():
        matrix = dict.fromkeys((FIRST, SECOND), over) if over else {}
        step = lowering.view(subject, {**matrix, **subject.labels})
        if not over:
            breaches = lowering.builder.map(step, requirement)
            step = lowering.builder.reduce(Operand(breaches, tuple(range(step.rank))), ()).step
        results.append(step)
    if any(step.rank > limits.ARRAY_AXES for step in in_order(results)):
        raise TensorlapError(f"this needs an array with more than the limit of {limits.ARRAY_AXES} axes")
    return results


def _stored(results: list[Step], budget: Budget) -> int:
    """Entries that hold a whole batch's results."""
    return budget.problems * sum(step.size for step in results) if budget.problems != 1 else 0


def _chunked(results: list[Step], budget: Budget) -> Plan | None:
    widths = [step.size + step.scratch // 3 for step in in_order(results) if step.batched and step.operands]
    chunk = min(budget.problems, max(_CHUNK // max(widths, default=1), 64))
    while chunk >= _FEWEST_IN_CHUNK:
        peak = (peak_entries(results, chunk) + _stored(results, budget)) * budget.item_bytes
        if peak <= budget.memory_limit:
            return Plan(results, budget.problems, chunk, peak)
        chunk //= 2
    return None


def _one_at_a_time(results: list[Step], setting: Setting, budget: Budget) -> Plan:
    copies = max(budget.problems, 1) if budget.all_at_once else 1
    stored = 0 if budget.all_at_once else _stored(results, budget)
    room = (budget.memory_limit // budget.item_bytes - stored) // copies
    # Arrays no larger than an input are cheap to keep, and would be made again in each loop.
    inputs = [step.size for step in in_order(results) if step.operation == "input"]
    factored = any(isinstance(layout, FactoredArgument) for layout in setting.layouts.values())
    size = min(
        room,
        max(_SLICE, *inputs, 0) if setting.native and not factored else _SLICE if setting.native else room,
    )
    least = peak_entries(results)
    while size >= 1 and sum(step.size for step in results) <= room:
        fitted = sliced(results, size, max(size, min(room // 8, 32 * size)))
        peak = peak_entries(fitted)
        if peak <= room:
            return Plan(fitted, budget.problems, 0, (peak * copies + stored) * budget.item_bytes)
        least, size = min(least, peak), size // 4
    needed = (least * copies + stored) * budget.item_bytes
    raise TensorlapError(
        f"this needs about {describe_bytes(needed)} of working memory, and memory_limit is "
        f"{describe_bytes(budget.memory_limit)}. Pass memory_limit={needed} or more to `compile`, split the "
        "batch, or sum over a free index to make the result smaller"
    )


def describe_bytes(count: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB", "TB"):
        if count < 999.5 or unit == "TB":
            break
        count /= 1000
    return f"{count:.3g} {unit}"
