"""Replaces large intermediates by loops over slices of them.

In `sum_ab w_a w_b M_ab^3` the N x N arrays exist only on the way to one number. A step that turns
large arrays into a small one is run on a few rows at a time, together with the large steps that feed it,
and its results are added up or joined. That bounds memory, and is faster too, as slices stay in cache.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from math import prod

from tensorlap.planning.steps import INDEXED, Step, in_order, peak_entries

Axes = frozenset[int]


@dataclass(eq=False)
class Loop:
    extent: int
    width: int
    #: The axes to slice in each operand of the loop.
    sliced: list[Axes]
    #: The axis along which each result is joined, or None if its slices are added.
    joined: list[int | None]
    shapes: list[tuple[int, ...]]
    #: The results of one pass, for a full slice and for a shorter last one.
    bodies: dict[int, list[Step]]

    def widths(self) -> list[int]:
        return [min(self.width, self.extent - start) for start in range(0, self.extent, self.width)]

    @cached_property
    def flops(self) -> int:
        per_pass = {width: sum(step.flops for step in in_order(body)) for width, body in self.bodies.items()}
        return sum(map(per_pass.__getitem__, self.widths()))

    @cached_property
    def scratch(self) -> int:
        body = self.bodies[self.width]
        strided = [
            step for step in in_order(body) if step.operation == "input" and self.sliced[step.detail] - {0}
        ]
        pieces = sum(prod(shape) for shape, axis in zip(self.shapes, self.joined) if axis is not None)
        return peak_entries(body) + pieces + sum(step.size for step in [*body, *strided])


def sliced(results: list[Step], slice_size: int, whole_size: int) -> list[Step]:
    """The same results, with intermediates of more than `slice_size` entries made a slice at a time.

    One that a loop cannot slice is made once if it fits in `whole_size` entries, and else in an inner loop.
    """
    steps = in_order(results)
    needed_whole = {*results, *(a for step in steps if step.operation not in INDEXED for a in step.operands)}
    streamed = {s for s in steps if s.size > slice_size and s.operation in INDEXED and s not in needed_whole}
    if not streamed:
        return results
    labels = _choose_labels(steps, streamed, whole_size)
    stage: dict[Step, int] = {}
    for step in steps:
        stage[step] = max((stage[operand] for operand in step.operands), default=0) + (step in labels)

    def turn(step: Step) -> tuple[int, bool, int]:
        return stage[step], step not in labels, step.extents[labels[step]] if step in labels else 0

    # Steps of one stage do not depend on each other, so those of one extent share a loop and its slices.
    new: dict[Step, Step] = {}
    for (_, is_plain, extent), group in groupby(sorted(steps, key=turn), key=turn):
        if is_plain:
            for step in group:
                new[step] = replace(step, operands=tuple(new[operand] for operand in step.operands))
        else:
            sinks = {step: labels[step] for step in group}
            loop = _loop(sinks, extent, streamed, new, slice_size, whole_size)
            for position, step in enumerate(sinks):
                new[step] = Step("pick", (loop,), step.shape, step.groups, detail=position)
    return [new[result] for result in results]


def _operand_axes(step: Step, labels: Axes) -> list[tuple[Step, Axes]]:
    return [
        (operand, frozenset(axis for axis, label in enumerate(subscripts) if label in labels))
        for operand, subscripts in zip(step.operands, step.subscripts)
    ]


def _feeders(sink: Step, label: int, streamed: set[Step]) -> dict[tuple[Step, Axes], None]:
    """The large steps behind a sink, each with the axes that slicing the sink's label cuts."""
    found: dict[tuple[Step, Axes], None] = {}
    waiting = _operand_axes(sink, frozenset([label]))
    while waiting:
        step, axes = feeder = waiting.pop()
        if step in streamed and feeder not in found:
            found[feeder] = None
            waiting += _operand_axes(step, axes) if axes else []
    return found


def _choose_labels(steps: list[Step], streamed: set[Step], whole_size: int) -> dict[Step, int]:
    """The label to slice in each sink. Large steps that are better made whole leave `streamed`."""
    labels: dict[Step, int] = {}
    cut: set[tuple[Step, Axes]] = set()
    for step in reversed(steps):
        if step in streamed or streamed.isdisjoint(step.operands):
            continue
        options = []
        for label, extent in step.extents.items():
            feeders = _feeders(step, label, streamed)
            possible = step.can_slice([label]) and all(feeder.can_slice(axes) for feeder, axes in feeders)
            if extent > 1 and possible and any(axes for _, axes in feeders):
                uncut = sum(feeder.size for feeder, axes in feeders if not axes)
                fresh = sum(feeder.time for feeder, axes in feeders if (feeder, axes) not in cut)
                strided = sum(min(axes, default=0) for _, axes in feeders)
                options.append((uncut, fresh, -extent, strided, label))
        if not options:
            streamed.difference_update(step.operands)
            continue
        labels[step] = min(options)[-1]
        feeders = _feeders(step, labels[step], streamed)
        cut.update(feeders)
        streamed -= {feeder for feeder, axes in feeders if not axes and feeder.size <= whole_size}
    return labels


def _loop(
    sinks: dict[Step, int],
    extent: int,
    streamed: set[Step],
    new: dict[Step, Step],
    slice_size: int,
    whole_size: int,
) -> Step:
    feeders = [
        step.size for sink, label in sinks.items() for step, axes in _feeders(sink, label, streamed) if axes
    ]
    passes = -(-extent // max(1, slice_size * extent // max(feeders, default=slice_size)))
    width = -(-extent // passes)
    arguments: dict[tuple[Step, Axes], int] = {}

    def body(width: int) -> list[Step]:
        made: dict[tuple[Step, Axes], Step] = {}

        def shape(step: Step, axes: Axes) -> tuple[int, ...]:
            return tuple(width if axis in axes else length for axis, length in enumerate(step.shape))

        def remade(step: Step, labels: Axes) -> Step:
            operands = tuple(part(*feeder) for feeder in _operand_axes(step, labels))
            return replace(step, operands=operands, shape=shape(step, labels))

        def part(step: Step, axes: Axes) -> Step:
            if (step, axes) not in made:
                if step in streamed:
                    made[step, axes] = remade(step, axes)
                else:
                    position = arguments.setdefault((step, axes), len(arguments))
                    made[step, axes] = Step("input", (), shape(step, axes), step.groups, detail=position)
            return made[step, axes]

        return sliced(
            [remade(sink, frozenset([label])) for sink, label in sinks.items()], slice_size, whole_size
        )

    bodies = {length: body(length) for length in (width, extent % width) if length}
    joined = [label if label < sink.rank else None for sink, label in sinks.items()]
    loop = Loop(
        extent, width, [axes for _, axes in arguments], joined, [sink.shape for sink in sinks], bodies
    )
    held = sum(sink.size for sink in sinks)
    return Step("loop", tuple(new[step] for step, _ in arguments), (held,), (0,), detail=loop)
