"""Runs a plan over batch axes."""

from collections.abc import Callable, Sequence
from math import prod

import numpy as np

from tensorlap.planning.plan import Plan
from tensorlap.planning.steps import in_order
from tensorlap.running.binding import Binding
from tensorlap.running.executor import runner
from tensorlap.running.foreign import ForeignKernels
from tensorlap.running.numpy_kernels import NumpyKernels
from tensorlap.running.script import Runner
from tensorlap.running.sources import Array

_LARGEST_KEPT_BLOCK = 31 * 2**20


def _index_shape(array: Array, rank: int) -> tuple[int, ...]:
    return tuple(array.shape[array.ndim - rank :])


def _is_shared(array: Array, rank: int) -> bool:
    """Whether one value serves every problem."""
    return not hasattr(array, "shape") or prod(array.shape[: array.ndim - rank]) == 1


def _selector(array: Array, rank: int, batch: tuple[int, ...]) -> Callable[[int | slice], Array]:
    """Gets problems by their place in the flattened batch, and never copies the whole array."""
    if _is_shared(array, rank):
        shared = array.reshape(_index_shape(array, rank))[()] if isinstance(array, np.ndarray) else array
        return lambda problems: shared
    shape = _index_shape(array, rank)
    if array.shape == (*batch, *shape) and (len(batch) == 1 or array.flags.c_contiguous):
        return array.reshape(prod(batch), *shape).__getitem__
    spread, places = np.broadcast_to(array, batch + shape), np.arange(prod(batch))
    return lambda problems: spread[np.unravel_index(places[problems], batch)]


def numpy_runner(plan: Plan, binding: Binding, kernels: NumpyKernels) -> Runner:
    run = runner(plan.results, kernels)
    # glibc returns freed blocks to the system, and so faults each slice in afresh, until it has once
    # freed a block as large. This one is never touched, and spares up to half of a sliced plan's time.
    np.empty(min(2 * plan.peak_bytes, _LARGEST_KEPT_BLOCK), np.uint8)
    if not binding.batch:
        return run
    starts = range(0, plan.problems, plan.chunk or 1)

    def run_batch(arguments: Sequence[Array]) -> list[Array]:
        selectors = [_selector(array, rank, binding.batch) for array, rank in zip(arguments, binding.ranks)]
        results = [np.empty((plan.problems, *step.shape), kernels.dtype) for step in plan.results]
        for start in starts:
            problems = slice(start, start + plan.chunk) if plan.chunk else start
            for result, step, part in zip(
                results, plan.results, run([select(problems) for select in selectors])
            ):
                result[problems] = np.moveaxis(part, -1, 0) if step.batched and step.rank else part
        return [result.reshape(binding.batch + step.shape) for result, step in zip(results, plan.results)]

    return run_batch


def foreign_runner(plan: Plan, binding: Binding, kernels: ForeignKernels) -> Runner:
    run = runner(plan.results, kernels)

    def run_batch(arguments: Sequence[Array]) -> list[Array]:
        flat, axes = [], []
        for array, rank in zip(arguments, binding.ranks):
            shape = _index_shape(array, rank)
            axes.append(None if _is_shared(array, rank) and plan.problems != 1 else 0)
            spread = array if axes[-1] is None else kernels.xp.broadcast_to(array, binding.batch + shape)
            flat.append(spread.reshape(shape if axes[-1] is None else (plan.problems, *shape)))
        results = kernels.vmap(lambda *one: run(one), tuple(axes))(*flat)
        return [result.reshape(binding.batch + step.shape) for result, step in zip(results, plan.results)]

    has_loops = any(step.operation == "loop" for step in in_order(plan.results))
    return kernels.finished(run_batch if binding.batch else run, has_loops)
