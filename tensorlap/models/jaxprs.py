"""Traces and replays JAX programs, so that differentiating one many times stays affordable."""

import gc
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import polygamma

from tensorlap.errors import TensorlapError
from tensorlap.running.sources import Array


def import_jax() -> Any:
    try:
        import jax
        import jax.extend.core
    except ImportError:
        raise TensorlapError(
            "differentiating a function needs JAX: pip install jax. `tl.glm` works without it"
        ) from None
    return jax


def trace_in_float64(function: Callable[[Array], Array], example: Array) -> tuple[Any, list[Array]]:
    """A jaxpr with no nested `jit`, and a copy of the data that it closes over.

    JAX converts a NumPy array once, and reuses the result at either precision while any cached trace
    holds it. So the user's float32 calls would round our data, and our float64 trace would break their
    later calls. JAX's caches are cleared only where one of these would happen.
    """
    jax = import_jax()

    def attempt() -> tuple[Any, list[Array], list[weakref.ref[Array]]]:
        with jax.enable_x64(True):
            nested = jax.make_jaxpr(lambda point: jax.numpy.asarray(function(point)))(example)
            flat = jax.make_jaxpr(lambda point: replay(nested.jaxpr, nested.consts, [point]))(example)
            copies = [jax.device_put(np.array(c)) if isinstance(c, np.ndarray) else c for c in flat.consts]
        return flat.jaxpr, copies, [weakref.ref(c) for c in flat.consts if isinstance(c, np.ndarray)]

    if jax.config.jax_enable_x64:
        return attempt()[:2]
    try:
        jaxpr, copies, conversions = attempt()
        suspect = any(copy.dtype.itemsize == 4 for copy in copies) and bool(conversions)
    except TypeError:  # A stale conversion may instead clash with a float64 operand.
        suspect = True
    if suspect:
        jax.clear_caches()
        gc.collect()
        jaxpr, copies, conversions = attempt()
    for free in (gc.collect, jax.clear_caches, gc.collect):
        if any(conversion() is not None for conversion in conversions):
            free()
    return jaxpr, copies


def replay(jaxpr: Any, constants: Sequence[Array], arguments: Sequence[Array]) -> list[Array]:
    """Evaluates a jaxpr with each `jit` inlined, and each repeated operation done once.

    Six nested derivatives would otherwise hold 32 copies of much of the function.
    """
    literal = import_jax().extend.core.Literal
    # Each entry keeps its inputs alive, since it is keyed by their identity.
    done: dict[Any, tuple[list[Array], list[Array]]] = {}

    def identity(value: Array) -> Any:
        is_number = isinstance(value, int | float | np.generic | np.ndarray) and not np.ndim(value)
        return repr(value) if is_number else id(value)

    def run(jaxpr: Any, inputs: Sequence[Array]) -> list[Array]:
        values = dict(zip([*jaxpr.constvars, *jaxpr.invars], inputs))

        def read(variables: Sequence[Any]) -> list[Array]:
            return [each.val if isinstance(each, literal) else values[each] for each in variables]

        for equation in jaxpr.eqns:
            operands = read(equation.invars)
            if equation.primitive.name == "jit":
                inner = equation.params["jaxpr"]
                results = run(inner.jaxpr, [*inner.consts, *operands])
            else:
                types = tuple(each.aval for each in equation.invars)
                key = (equation.primitive, *equation.params.items(), *map(identity, operands), types)
                if key not in done:
                    done[key] = operands, _bound(equation, operands)
                results = done[key][1]
            values.update(zip(equation.outvars, results))
        return read(jaxpr.outvars)

    return run(jaxpr, [*constants, *arguments])


class _Excerpt(NamedTuple):
    """Part of a jaxpr, with the fields that `replay` reads."""

    constvars: list[Any]
    invars: list[Any]
    eqns: list[Any]
    outvars: list[Any]


class Polygammas:
    """Takes the polygammas out of a derivative's jaxpr, for SciPy to evaluate. XLA compiles each in 0.3 s.

    They depend only on the first `shared` arguments, the data and the point, and never on a direction.
    """

    def __init__(self, jaxpr: Any, shared: int) -> None:
        taken = [equation for equation in jaxpr.eqns if equation.primitive.name == "polygamma"]
        operands = [variable for equation in taken for variable in equation.invars]
        needed, steps = set(map(id, operands)), []
        for equation in reversed(jaxpr.eqns):
            if not needed.isdisjoint(map(id, equation.outvars)):
                needed.update(map(id, equation.invars))
                steps.append(equation)
        self._operands = _Excerpt(jaxpr.constvars, jaxpr.invars[:shared], steps[::-1], operands)
        #: The jaxpr without them. It takes their values before its own arguments.
        self.remainder = _Excerpt(
            jaxpr.constvars,
            [*(equation.outvars[0] for equation in taken), *jaxpr.invars],
            [equation for equation in jaxpr.eqns if equation.primitive.name != "polygamma"],
            jaxpr.outvars,
        )

    def values(self, constants: Sequence[Array], arguments: Sequence[Array]) -> list[Array]:
        operands = [np.asarray(operand) for operand in replay(self._operands, constants, arguments)]
        return [polygamma(order, x) for order, x in zip(operands[::2], operands[1::2])]


def _broadcast(array: Array, shape: Sequence[int], broadcast_dimensions: Sequence[int], **_: Any) -> Array:
    new_axes = [axis for axis in range(len(shape)) if axis not in broadcast_dimensions]
    return np.broadcast_to(np.expand_dims(array, new_axes), shape)


#: The operations that nearly all of a high derivative consists of.
_IN_NUMPY: dict[str, Callable[..., Array]] = {
    "mul": lambda a, b, **_: np.multiply(a, b),
    "div": lambda a, b, **_: np.divide(a, b),
    "add": lambda a, b, **_: np.add(a, b),
    "add_any": lambda a, b, **_: np.add(a, b),
    "sub": lambda a, b, **_: np.subtract(a, b),
    "broadcast_in_dim": _broadcast,
}


def interpreted(function: Callable[..., Array]) -> Callable[..., Array]:
    """Stands in for `jax.jit` where compiling would take minutes. Every call must have the same shapes."""
    jax = import_jax()
    literal = jax.extend.core.Literal
    traces: list[Any] = []

    @np.errstate(all="ignore")
    def run(*arguments: Any) -> Array:
        if not traces:
            traces.append(jax.make_jaxpr(function)(*arguments))
        jaxpr = traces[0].jaxpr
        values = dict(
            zip([*jaxpr.constvars, *jaxpr.invars], [*traces[0].consts, *jax.tree.leaves(arguments)])
        )
        last_reader = {id(each): equation for equation in jaxpr.eqns for each in equation.invars}
        last_reader.pop(id(jaxpr.outvars[0]), None)
        for equation in jaxpr.eqns:
            operands = [each.val if isinstance(each, literal) else values[each] for each in equation.invars]
            in_numpy = _IN_NUMPY.get(equation.primitive.name)
            if in_numpy and equation.outvars[0].aval.dtype == np.float64:
                values[equation.outvars[0]] = in_numpy(*operands, **equation.params)
            else:
                values.update(zip(equation.outvars, _bound(equation, operands)))
            for each in equation.invars:
                if last_reader.get(id(each)) is equation and not isinstance(each, literal):
                    values.pop(each, None)
        return values[jaxpr.outvars[0]]

    return run


def _bound(equation: Any, operands: list[Array]) -> list[Array]:
    options = equation.primitive.get_bind_params(equation.params)
    # Older versions of JAX give a primitive's functions apart from its options.
    functions, options = options if isinstance(options, tuple) else ((), options)
    results = equation.primitive.bind(*functions, *operands, **options)
    return results if equation.primitive.multiple_results else [results]
