"""Runs a plan over batch axes."""

from collections.abc import Callable, Sequence
from math import prod

import numpy as np

from tensorlap.planning.nodes import Shape, in_order
from tensorlap.planning.physical import Loop, Plan
from tensorlap.running.binding import Binding
from tensorlap.running.executor import Disturbance, runner
from tensorlap.running.foreign import ForeignKernels
from tensorlap.running.kernels import Kernels
from tensorlap.running.script import Runner
from tensorlap.running.sources import Array
from tensorlap.running.unrolling import unrolled


def batch_runner(
    plan: Plan, outputs: int, binding: Binding, kernels: Kernels, disturbance: Disturbance | None
) -> Runner:
    """The first `outputs` results have the batch axes. Others have them only if they differ by problem."""
    has_loops = any(isinstance(node, Loop) for node in in_order(plan.shared + plan.varying))
    if not binding.batch:
        return kernels.finished(
            runner([plan.shared[k] for k in plan.places], kernels, disturbance), has_loops
        )
    once = runner(plan.shared, kernels, disturbance)
    by_entries = None if disturbance else unrolled(plan, binding.varying, kernels)
    each = by_entries or runner(plan.varying, kernels, disturbance)
    shapes = [node.shape[: -1 if plan.chunk else None] for node in plan.varying]

    def run(arguments: Sequence[Array]) -> list[Array]:
        plain = [
            None if k in binding.varying else _unbatched(a, binding.ranks[k]) for k, a in enumerate(arguments)
        ]
        shared = once(plain)
        if not plan.problems or not shapes:
            parts = [kernels.cast(np.zeros((0, *shape))) for shape in shapes]
        elif isinstance(kernels, ForeignKernels):
            parts = _vmapped(each, arguments, [*plain, *shared], binding, kernels)
        else:
            parts = _in_turn(each, arguments, [*plain, *shared], binding, plan, shapes, kernels)
        found = shared + [part.reshape(binding.batch + shape) for part, shape in zip(parts, shapes)]
        results = [found[place] for place in plan.places]
        for position, place in enumerate(plan.places[:outputs]):
            if place < len(shared):
                results[position] = 1 * kernels.xp.broadcast_to(
                    found[place], binding.batch + plan.shared[place].shape
                )
            elif place in plan.places[:position]:
                results[position] = 1 * found[place]
        return results

    return kernels.finished(run, has_loops)


def _index_shape(array: Array, rank: int) -> Shape:
    return tuple(array.shape[array.ndim - rank :])


def _unbatched(array: Array, rank: int) -> Array:
    has_batch = getattr(array, "ndim", 0) > rank
    return array.reshape(_index_shape(array, rank))[()] if has_batch else array


def selector(array: Array, rank: int, batch: Shape) -> Callable[[Array], Array]:
    """Gets problems by their place in the flattened batch, and never copies the whole array."""
    shape = _index_shape(array, rank)
    if array.shape == (*batch, *shape) and (len(batch) == 1 or array.flags.c_contiguous):
        return array.reshape(prod(batch), *shape).__getitem__
    spread = np.broadcast_to(array, batch + shape)
    return lambda problems: spread[
        np.unravel_index(np.r_[problems] if isinstance(problems, slice) else problems, batch)
    ]


def _in_turn(
    each: Runner,
    arguments: Sequence[Array],
    known: list[Array],
    binding: Binding,
    plan: Plan,
    shapes: list[Shape],
    kernels: Kernels,
) -> list[Array]:
    selectors = {k: selector(arguments[k], binding.ranks[k], binding.batch) for k in binding.varying}

    def results_for(problems: int | slice) -> list[Array]:
        for position, select in selectors.items():
            known[position] = select(problems)
        return [np.moveaxis(part, -1, 0) if plan.chunk and part.ndim > 1 else part for part in each(known)]

    if plan.chunk == plan.problems:
        parts = results_for(slice(0, plan.chunk))
        return [part if part.strides[0] == max(part.strides) else part.copy() for part in parts]
    results = [np.empty((plan.problems, *shape), kernels.dtype) for shape in shapes]
    for start in range(0, plan.problems, plan.chunk or 1):
        # The last chunk overlaps the one before it, so that all have the same size.
        stop = min(start + plan.chunk, plan.problems)
        problems = slice(stop - plan.chunk, stop) if plan.chunk else start
        for result, part in zip(results, results_for(problems)):
            result[problems] = part
    return results


def _vmapped(
    each: Runner, arguments: Sequence[Array], known: list[Array], binding: Binding, kernels: ForeignKernels
) -> list[Array]:
    positions = sorted(binding.varying)
    shapes = [_index_shape(arguments[k], binding.ranks[k]) for k in positions]
    flat = [
        kernels.xp.broadcast_to(arguments[k], binding.batch + shape).reshape((prod(binding.batch), *shape))
        for k, shape in zip(positions, shapes)
    ]

    def one(*arrays: Array) -> list[Array]:
        own = dict(zip(positions, arrays))
        return each([own.get(position, array) for position, array in enumerate(known)])

    return kernels.vmap(one)(*flat)
