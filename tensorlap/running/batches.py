"""Runs a plan over batch axes."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from tensorlap.planning.plan import Plan
from tensorlap.planning.steps import Step, in_order
from tensorlap.running.binding import Binding
from tensorlap.running.executor import runner
from tensorlap.running.foreign import ForeignKernels
from tensorlap.running.numpy_kernels import NumpyKernels
from tensorlap.running.script import Runner
from tensorlap.running.sources import Array

_LARGEST_KEPT_BLOCK = 31 * 2**20


def batch_runner(plan: Plan, binding: Binding, kernels: NumpyKernels | ForeignKernels) -> Runner:
    """Outputs have the batch axes. A condition's result has them only if it differs between problems."""
    run = _over_batch(plan, binding, kernels) if binding.batch else runner(plan.results, kernels)
    if isinstance(kernels, ForeignKernels):
        return kernels.finished(run, any(step.operation == "loop" for step in in_order(plan.results)))
    # glibc returns freed blocks to the system, and so faults each slice in afresh, until it has once
    # freed a block as large. This one is never touched, and spares up to half of a sliced plan's time.
    np.empty(min(plan.peak_bytes, _LARGEST_KEPT_BLOCK), np.uint8)
    return run


def _over_batch(plan: Plan, binding: Binding, kernels: NumpyKernels | ForeignKernels) -> Runner:
    count = len(binding.ranks)
    # The steps that vary read what is shared as further arguments.
    moved = {s: Step("input", (), s.shape, s.groups, detail=count + k) for k, s in enumerate(plan.shared)}
    for step in in_order(plan.results):
        if step in plan.varying:
            moved[step] = replace(step, operands=tuple(moved[operand] for operand in step.operands))
    varying = [step for step in plan.results if step in plan.varying]
    once, each = runner(plan.shared, kernels), runner([moved[step] for step in varying], kernels)
    xp, batch = kernels.xp, binding.batch

    def run(arguments: Sequence[Array]) -> list[Array]:
        plain = [
            None if k in binding.varying else _without_batch(a, binding.ranks[k])
            for k, a in enumerate(arguments)
        ]
        shared = once(plain)
        found = dict(zip(plan.shared, shared))
        if not plan.budget.problems:
            found |= {step: kernels.cast(np.zeros((0, *step.shape))) for step in varying}
        elif varying:
            mapped = _vmapped if isinstance(kernels, ForeignKernels) else _in_chunks
            found |= zip(varying, mapped(each, arguments, [*plain, *shared], plan, binding, kernels))
        results = []
        for position, step in enumerate(plan.results):
            if step in plan.varying:
                results.append(found[step].reshape(batch + step.shape))
            elif position < plan.outputs:
                results.append(xp.broadcast_to(found[step], batch + step.shape) * 1)
            else:
                results.append(found[step])
        return results

    return run


def _index_shape(array: Array, rank: int) -> tuple[int, ...]:
    return tuple(array.shape[array.ndim - rank :])


def _without_batch(array: Array, rank: int) -> Array:
    return array.reshape(_index_shape(array, rank))[()] if hasattr(array, "shape") else array


def _selector(array: Array, rank: int, batch: tuple[int, ...]) -> Callable[[int | slice], Array]:
    """Gets problems by their place in the flattened batch, and never copies the whole array."""
    shape = _index_shape(array, rank)
    if array.shape == (*batch, *shape) and (len(batch) == 1 or array.flags.c_contiguous):
        return array.reshape(prod(batch), *shape).__getitem__
    spread = np.broadcast_to(array, batch + shape)
    return lambda problems: spread[
        np.unravel_index(np.r_[problems] if isinstance(problems, slice) else problems, batch)
    ]


def _in_chunks(
    each: Runner, arguments: Sequence[Array], shared: list[Array], plan: Plan, binding: Binding, kernels: Any
) -> list[Array]:
    total = plan.budget.problems
    selectors = {k: _selector(arguments[k], binding.ranks[k], binding.batch) for k in binding.varying}
    steps = [step for step in plan.results if step in plan.varying]
    results = [np.empty((total, *step.shape), kernels.dtype) for step in steps]
    for start in range(0, total, plan.chunk or 1):
        problems = slice(start, min(start + plan.chunk, total)) if plan.chunk else start
        for position, select in selectors.items():
            shared[position] = select(problems)
        for result, step, part in zip(results, steps, each(shared)):
            result[problems] = np.moveaxis(part, -1, 0) if step.batched and step.rank else part
    return results


def _vmapped(
    each: Runner, arguments: Sequence[Array], shared: list[Array], plan: Plan, binding: Binding, kernels: Any
) -> list[Array]:
    positions = sorted(binding.varying)
    shapes = [_index_shape(arguments[k], binding.ranks[k]) for k in positions]
    flat = [
        kernels.xp.broadcast_to(arguments[k], binding.batch + shape).reshape((plan.budget.problems, *shape))
        for k, shape in zip(positions, shapes)
    ]

    def one(*arrays: Array) -> list[Array]:
        own = dict(zip(positions, arrays))
        return each([own.get(position, array) for position, array in enumerate(shared)])

    return kernels.vmap(one)(*flat)
