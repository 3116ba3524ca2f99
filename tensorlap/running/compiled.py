"""A compiled formula: plans once for each set of shapes, and then only runs."""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from tensorlap.errors import TensorlapError
from tensorlap.exporting.python import NumpyWriter
from tensorlap.exporting.r import RWriter
from tensorlap.exporting.writer import Writer
from tensorlap.planning.explanation import Explanation
from tensorlap.planning.program import Program
from tensorlap.running import validation
from tensorlap.running.arguments import Interface, collect, unknown_name, usual
from tensorlap.running.binding import bind
from tensorlap.running.calls import Call
from tensorlap.running.evaluator import Evaluator
from tensorlap.running.numpy_costs import NumpyCosts

_WRITERS: dict[str, type[Writer]] = {"numpy": NumpyWriter, "r": RWriter}
_MOST_CALLS = 256
_TOO_LARGE = "a number is too large or too small for this precision. Pass Fractions for an exact result"


class Compiled:
    """Call it with the inputs by name. It can be pickled, and called from several threads."""

    def __init__(self, program: Program, interface: Interface, validate: bool, memory_limit: int) -> None:
        if not (isinstance(memory_limit, int | float | np.number) and memory_limit >= 1):
            raise TensorlapError(f"memory_limit is a positive number of bytes, not {memory_limit!r}")
        self._program = program
        self._interface = interface
        self._validate = validate
        self._memory_limit = int(min(memory_limit, 2**62))
        self._keys = [(head.name, head.entry) for head in program.inputs]
        self._plain_names = interface.names - interface.sizes
        self._calls: dict[tuple[Any, ...], Call] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Compiled, (self._program, self._interface, self._validate, self._memory_limit)

    @property
    def inputs(self) -> dict[str, tuple[Any, ...] | None]:
        """What it needs: for a function or a tensor of every rank the keys of its mapping, and else None."""
        needed: dict[str, tuple[Any, ...] | None] = {}
        for head in self._program.inputs:
            needed[head.name] = None if head.entry is None else (*(needed.get(head.name) or ()), head.entry)
        return needed

    @property
    def scalars(self) -> frozenset[tuple[str, Any]]:
        """The name and key of each size, and of each needed input that has no index."""
        heads = [(head.name, head.entry) for head in self._program.inputs if not head.rank]
        return frozenset([*heads, *((size, None) for size in self._interface.sizes)])

    def __repr__(self) -> str:
        return f"<compiled formula of {', '.join(map(str, self._program.inputs)) or 'no input'}>"

    def __call__(self, /, *positional: Any, **given: Any) -> Any:
        if positional:
            raise TensorlapError(
                f"pass the inputs by name. This formula needs {', '.join(self.inputs) or 'none'}"
            )
        call, arguments = self._call(given)
        try:
            results = call.run(call.task, arguments, given)
        except OverflowError:
            raise TensorlapError(_TOO_LARGE) from None
        return results[0] if len(results) == 1 else tuple(results)

    @np.errstate(all="ignore")
    def gradient(self, names: str | Sequence[str], /, **given: Any) -> tuple[Any, dict[str, Any]]:
        """The value of one scalar formula, and its gradient for each named input, in that input's form.

        For a `Factored` input `h`, the name `"h.w"` asks for the weights' gradient alone.
        """
        if [output.axes for output in self._program.outputs] != [{}]:
            raise TensorlapError(
                "`gradient` needs one formula with no free index. Compile the sum of its terms"
            )
        names = [names] if isinstance(names, str) else names
        if not (isinstance(names, Collection) and all(isinstance(name, str) for name in names)):
            raise TensorlapError('name the inputs first, as in gradient(["h"], h=...)')
        call, arguments = self._call(given)
        task, gradients = call.for_gradients(tuple(names))
        try:
            value, *arrays = call.run(task, arguments, given)
        except OverflowError:
            raise TensorlapError(_TOO_LARGE) from None
        return value, gradients.as_inputs(arguments, arrays)

    def explain(self, /, **given: Any) -> Explanation:
        """The steps, flops and peak memory for inputs of these shapes. Nothing is evaluated."""
        call, _ = self._call(given, reads_data=False)
        return call.evaluator.explain(call.task)

    def source(self, language: str) -> str:
        """A file that defines one function, `evaluate`, and needs only `"numpy"` or base `"r"`."""
        return self._source(language, is_one_dimensional=False)

    def _source(self, language: str, is_one_dimensional: bool) -> str:
        writer = _WRITERS.get(str(language).lower())
        if writer is None:
            raise TensorlapError(f'source can be written for "numpy" or "r", not {language!r}')
        return writer(self._program, self._interface.names, is_one_dimensional).source(NumpyCosts(8, False))

    def _call(self, given: Mapping[str, Any], reads_data: bool = True) -> tuple[Call, list[Any]]:
        interface = self._interface
        found = usual(self._keys, given) if self._plain_names.issuperset(given) else None
        call = found and self._calls.get(found[1])
        if found and call:
            arguments = found[0]
        else:
            call, arguments = self._any_call(given)
            if found and self._sizes_follow:
                self._calls[found[1]] = call
        if interface.zeros and self._validate and reads_data:
            validation.check_zeros(interface.zeros, given)
        return call, arguments

    @np.errstate(all="ignore")
    def _any_call(self, given: Mapping[str, Any]) -> tuple[Call, list[Any]]:
        interface = self._interface
        if not interface.names.issuperset(given):
            raise unknown_name(given, interface)
        collected = collect(self._program.inputs, given)
        key = collected.signature
        call = self._calls.get(key) if self._sizes_follow and interface.sizes.isdisjoint(given) else None
        if call is None:
            binding = bind(self._program, interface, given, collected)
            full_key = (*key, tuple(binding.sizes.items()))
            call = self._calls.get(full_key)
            if call is None:
                if len(self._calls) > _MOST_CALLS:
                    self._calls = {}
                evaluator = Evaluator(self._program, binding, self._memory_limit, collected.arrays())
                call = self._calls[key] = self._calls[full_key] = Call(evaluator, collected, self._validate)
        return call, collected.arguments

    @cached_property
    def _sizes_follow(self) -> bool:
        """Whether the shapes of the needed inputs settle every size."""
        return self._program.ranges <= {range_ for head in self._program.inputs for range_ in head.ranges}
