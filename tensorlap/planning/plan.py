"""The passes, in their order, and the choice of how a plan is to fit in memory."""

from dataclasses import replace
from math import prod
from typing import NamedTuple

from tensorlap import limits
from tensorlap.errors import TensorlapError, TooLittleMemory
from tensorlap.planning import nodes, stacking
from tensorlap.planning.costs import Costs, held, peak_entries, total
from tensorlap.planning.gauges import amplification, sizes_of_terms
from tensorlap.planning.gradients import gradients, packed_in_gradients
from tensorlap.planning.layouts import Argument, Batch, Setting
from tensorlap.planning.lowering import Lowering
from tensorlap.planning.nodes import Node, depending_on, in_order, viewed
from tensorlap.planning.packing import with_products_packed, with_traces_packed
from tensorlap.planning.physical import Copy, Plan
from tensorlap.planning.program import Program
from tensorlap.planning.slicing import Slices, sliced

# Entries, few enough for a slice or a chunk of a batch to stay in the last-level cache.
_SLICE = 2**20
_CHUNK = 2**19
_SMALLEST_SLICE = 256
_FEWEST_IN_CHUNK = 4
_FEWEST_WORTHWHILE = 64
#: Nanoseconds for each problem, below which running them one at a time cannot win.
_QUICK = 50_000


class Task(NamedTuple):
    """What a plan gives, in the order of its results."""

    outputs: bool = True
    #: The gradient of the first output, for each of these arguments.
    gradients: tuple[Argument, ...] = ()
    #: The amplification, and then the size of the terms of each output and gradient.
    gauges: bool = False
    #: For each condition, its matrix or the number of its breaches.
    subjects: bool = False


def logical_plan(
    program: Program, task: Task, setting: Setting, varying: frozenset[int] = frozenset()
) -> list[Node]:
    """The results for one problem. `varying` are the arguments that will be stacked."""
    lowering = Lowering(setting, program.covariances)
    builder = lowering.builder
    outputs = lowering.outputs(program.outputs) if task.outputs else []
    # The amplification goes by the tensors' orders, which packing hides.
    checks = (
        [amplification(lowering, outputs, program.conditions, bool(task.gradients))] if task.gauges else []
    )
    checks += [lowering.subject(condition) for condition in program.conditions if task.subjects]
    if setting.costs.is_native:
        packed = with_traces_packed(builder, outputs + checks)
        outputs, checks = packed[: len(outputs)], packed[len(outputs) :]
    # Gradients come after packing, and so gain from it.
    symmetric = packed_in_gradients(setting.layouts)
    slopes = gradients(builder, outputs[0], task.gradients, symmetric) if task.gradients else []
    sizes = sizes_of_terms(builder, outputs, slopes, program.conditions) if task.gauges else []
    results = outputs + slopes + checks + sizes
    if varying:
        results = with_products_packed(builder, results, depending_on(varying, in_order(results)))
    if any(node.rank > limits.ARRAY_AXES for node in in_order(results)):
        raise TensorlapError(f"this needs an array with more than the limit of {limits.ARRAY_AXES} axes")
    return results


def physical_plan(program: Program, task: Task, setting: Setting, batch: Batch) -> Plan:
    """A batch of small problems runs in chunks. Anything else runs a problem at a time, sliced to fit."""
    costs, together = setting.costs, None
    if costs.is_native and batch.problems >= _FEWEST_IN_CHUNK:
        results = logical_plan(program, task, replace(setting, costs=costs.in_a_stack()), batch.varying)
        together = _in_chunks(stacking.split(results, batch), setting, batch)
        if together and time(together, costs) < _QUICK * batch.problems:
            return together
    alone = stacking.split(logical_plan(program, task, setting), batch)
    if together and time(together, costs) < time(alone, costs):
        return together
    return _in_slices(alone, setting, batch)


def time(plan: Plan, costs: Costs) -> float:
    return total(plan.shared, costs.time) + plan.passes * total(plan.varying, costs.time)


def peak_bytes(plan: Plan, costs: Costs, batch: Batch) -> int:
    at_once = max(plan.problems, 1) if batch.all_at_once else 1
    working = at_once * (peak_entries(plan.varying, costs) + (plan.chunk or 1) * batch.gathered)
    stored = 0 if batch.all_at_once or plan.passes == 1 else plan.passes * sum(n.size for n in plan.varying)
    if plan.problems > 1:
        stored += plan.problems * sum(plan.shared[k].size for k in plan.places if k < len(plan.shared))
    during = sum(held(viewed(node)) for node in plan.shared) + working + stored
    return max(peak_entries(plan.shared, costs), during) * costs.item_bytes


def _in_chunks(plan: Plan, setting: Setting, batch: Batch) -> Plan | None:
    if not stacking.can_stack(plan, batch):
        return None
    results = set(map(viewed, plan.varying))
    between = [node for node in in_order(plan.varying) if held(node) and node not in results]
    widest = max((node.size for node in between), default=0)
    most = max(_CHUNK // widest, _FEWEST_WORTHWHILE) if widest else batch.problems
    while most >= _FEWEST_IN_CHUNK:
        passes = -(-batch.problems // most)
        fitted = _owning(stacking.stacked(plan, batch, -(-batch.problems // passes)))
        if peak_bytes(fitted, setting.costs, batch) <= setting.memory_limit:
            return fitted
        most = min(most, fitted.chunk) // 2
    return None


def _in_slices(plan: Plan, setting: Setting, batch: Batch) -> Plan:
    costs = setting.costs
    room = setting.room // (max(batch.problems, 1) if batch.all_at_once else 1)
    results = plan.shared + plan.varying
    # Other libraries slice only to fit. NumPy also slices for the cache, but an array no larger than one
    # that is held whole anyway is cheap to keep, and would be made again in each loop.
    kept_whole = [node.size for node in in_order(results) if isinstance(node, nodes.MatrixNode)]
    kept_whole += [
        prod(at.shape) for at in setting.layouts.values() if isinstance(at, Argument) and not at.pattern
    ]
    size = max(min(room, max([_SLICE, *kept_whole])) if costs.is_native else room, _SMALLEST_SLICE)
    least = peak_bytes(_owning(plan), costs, batch)
    while size:
        slices = Slices(costs, size, max(size, min(room // 8, 32 * size)))
        fitted = _owning(
            plan._replace(shared=sliced(plan.shared, slices), varying=sliced(plan.varying, slices))
        )
        peak = peak_bytes(fitted, costs, batch)
        if peak <= setting.memory_limit:
            return fitted
        least = min(least, peak)
        size = size // 4 if sum(node.size for node in results) <= room else 0
    raise TooLittleMemory(least, setting.memory_limit)


def _owning(plan: Plan) -> Plan:
    """Makes each result memory of its own: neither an argument, nor a constant, nor another result."""
    parts, taken, places = [list(plan.shared), list(plan.varying)], set(), []
    for place in plan.places:
        part, position = (0, place) if place < len(plan.shared) else (1, place - len(plan.shared))
        node = parts[part][position]
        owner = viewed(node)
        is_borrowed = held(owner) != node.size or isinstance(owner, nodes.Identity) or owner in taken
        taken.add(owner)
        if node.rank and is_borrowed:
            parts[part].append(Copy((node,), node.shape, node.groups))
            position = len(parts[part]) - 1
        places.append((part, position))
    shared, varying = parts
    return plan._replace(
        shared=shared, varying=varying, places=[k + part * len(shared) for part, k in places]
    )
