"""Makes results that have cancelled again, with more digits."""

from dataclasses import replace
from math import prod

import numpy as np

from tensorlap.errors import TensorlapError
from tensorlap.planning.layouts import Argument, FactoredArgument, Layout, SourceArgument
from tensorlap.planning.nodes import Determinant, in_order
from tensorlap.planning.plan import Task
from tensorlap.running.evaluator import Evaluator
from tensorlap.running.sources import Array

#: Decimals take some 100 ns for each flop. Sums over data are given longer than series of tensors, whose
#: terms are of the order of 1 and often cancel exactly.
_MOST_FLOPS = 200_000
_MOST_FLOPS_ON_DATA = 50_000_000
#: Work that is no more than this for each entry of the arguments is a few passes over them.
_FEW_PASSES = 20


def widened(evaluator: Evaluator, task: Task, arguments: list[Array]) -> list[Array] | None:
    """The outputs, perhaps with their gradients, or None if they would take too long."""
    binding = evaluator.binding
    if any(isinstance(layout, SourceArgument) for layout in binding.layouts.values()):
        return None
    if binding.back_end == "float32":
        wide = evaluator.relative(replace(binding, back_end="float64"))
        try:
            with np.errstate(over="raise", under="raise"):
                return _run(wide, Task(gradients=task.gradients), arguments)
        except FloatingPointError:
            return None
    is_on_data = all(head.rank <= 2 for head in binding.layouts)
    most = _MOST_FLOPS_ON_DATA if is_on_data else _MOST_FLOPS
    flops = evaluator.flops(task)
    sparse = binding.sparse
    if max([flops, *(prod(part.shape) for part in sparse)]) > most:
        if is_on_data and not sparse and flops <= _FEW_PASSES * sum(array.size for array in arguments):
            raise TensorlapError(
                "the terms of the result cancel in nearly all their digits, and there are too many data to "
                "take more. Subtract a typical value from the data first, or split the batch"
            )
        return None
    arguments = arguments.copy()
    for position, shape, pattern in sparse:
        assert pattern
        stored, arguments[position] = arguments[position], np.zeros(shape, arguments[position].dtype)
        arguments[position][tuple(pattern.coordinates)] = stored
    layouts = {head: _dense(layout) for head, layout in binding.layouts.items()}
    wide = evaluator.relative(replace(binding, back_end="decimal", layouts=layouts))
    plan = evaluator.plan(task, True)
    # Decimals have no kernel for cofactors or lookups, which these gradients need.
    has_determinant = any(isinstance(node, Determinant) for node in in_order(plan.shared + plan.varying))
    gradients = () if sparse or has_determinant or not is_on_data else task.gradients
    return _run(wide, Task(gradients=gradients), arguments, 4 * most)


def _run(
    wide: Evaluator, task: Task, arguments: list[Array], most_flops: float = np.inf
) -> list[Array] | None:
    try:
        if wide.flops(task) > most_flops:
            return None
    except TensorlapError:
        return None  # More digits do not fit in memory, and the result is already right for its terms.
    return wide.run(task, [wide.converted(array) for array in arguments])


def _dense(layout: Layout) -> Layout:
    if isinstance(layout, FactoredArgument):
        return layout._replace(rows=layout.rows._replace(pattern=None))
    return layout._replace(pattern=None) if isinstance(layout, Argument) else layout
