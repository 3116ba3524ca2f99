"""Reads JAX programs: replays one, sizes it up, and tells whether two are the same."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from tensorlap.errors import TensorlapError
from tensorlap.running.sources import Array

#: Operations that make piecewise polynomials of their operands.
_POLYNOMIAL = {
    *("add", "add_any", "sub", "neg", "reduce_sum", "cumsum", "dot_general", "convert_element_type", "copy"),
    *("reshape", "slice", "dynamic_slice", "squeeze", "broadcast_in_dim", "transpose", "concatenate", "rev"),
    *("gather", "pad", "split", "unstack", "stack", "iota", "select_n", "stop_gradient", "is_finite"),
    *("lt", "le", "gt", "ge", "eq", "ne", "and", "or", "not"),
    *("mul", "abs", "sign", "max", "min", "reduce_max"),
}
#: Operations whose derivatives of every order are quick to compile and to run.
_ELEMENTARY = {
    *_POLYNOMIAL,
    *("jit", "custom_jvp_call", "div", "pow", "integer_pow", "square", "sqrt", "rsqrt"),
    *("exp", "expm1", "log", "log1p", "sin", "cos", "tanh", "logistic"),
}
_EXACT = {*_POLYNOMIAL, "scatter", "scatter-add", "dynamic_update_slice", "floor", "ceil", "round"}
_SINGULAR = {"log", "sqrt", "rsqrt", "lgamma", "digamma", "tan", "triangular_solve"}
_WITHOUT_POLES = {*_ELEMENTARY, *_EXACT, "erf", "erfc"} - {"pow", "rsqrt"}
#: These can magnify the rounding of their operand without limit, as log(1 + x) does.
_MAGNIFYING = {"log", "pow", "sin", "cos", "tan", "lgamma"}
RULES = {"custom_jvp_call", "custom_vjp_call"}
_GUESSED_ITERATIONS = 100
#: A matrix product does about this many multiplications in the time of one elementwise operation.
_PRODUCT_SPEED = 8


def import_jax() -> Any:
    try:
        import jax
        import jax.extend.core
    except ImportError:
        raise TensorlapError(
            "differentiating a function needs JAX: pip install jax. `tl.glm` works without it"
        ) from None
    return jax


def replay(
    jaxpr: Any, inputs: Sequence[Array], shake: Array | None = None, also: Sequence[Any] = ()
) -> list[Array]:
    """Evaluates a jaxpr on its constants and arguments, with three changes that keep every value.

    Each `jit` is inlined and each repeated operation is done once, or six nested derivatives would hold 32
    copies of much of the function. A whole power becomes a product, whose derivatives exist at 0.

    A `shake` changes the result of each operation that is not a polynomial by about that share.
    The values of the variables in `also` follow the results.
    """
    jax = import_jax()
    # Each entry keeps its operands alive, since it is keyed by their identity.
    done: dict[Hashable, tuple[list[Array], list[Array]]] = {}

    def is_known(value: Array) -> bool:
        return not isinstance(value, jax.Array) and not np.ndim(value)

    random, ramps = np.random.default_rng(0), {}

    def shaken(value: Array) -> Array:
        if value.dtype != np.float64:
            return value
        if value.shape not in ramps:  # Entries must not move alike, or a sum that is 0 would stay so.
            ramp = jax.lax.iota(np.float64, value.size).reshape(value.shape) / value.size
            ramps[value.shape] = shake * (0.5 + ramp) if value.size > 1 else shake
        return value * (1 + ramps[value.shape] * (random.uniform(0.5, 2) * random.choice([-1, 1])))

    def applied(equation: Any, operands: list[Array]) -> list[Array]:
        # What is shaken is not differentiated again, so its custom rules are no longer needed.
        if equation.primitive.name == "jit" or (shake is not None and equation.primitive.name in RULES):
            inner = equation.params.get("jaxpr") or equation.params["call_jaxpr"]
            return run(
                inner.jaxpr,
                [*(np.array(c) if isinstance(c, np.ndarray) else c for c in inner.consts), *operands],
            )
        if equation.primitive.name == "pow" and is_known(operands[1]) and operands[1] in range(64):
            return [jax.lax.integer_pow(operands[0], int(operands[1]))]
        key = (
            equation.primitive,
            _key(tuple(equation.params.items())),
            tuple(_key(np.asarray(each)) if is_known(each) else id(each) for each in operands),
            tuple(each.aval for each in equation.invars),
        )
        if key not in done or equation.effects:
            is_shaken = shake is not None and equation.primitive.name not in _EXACT
            is_magnified = is_shaken and equation.primitive.name in _MAGNIFYING and not is_known(operands[0])
            results = _bound(equation, [shaken(operands[0]), *operands[1:]] if is_magnified else operands)
            done[key] = operands, list(map(shaken, results)) if is_shaken else results
        return done[key][1]

    def run(jaxpr: Any, inputs: Sequence[Array], also: Sequence[Any] = ()) -> list[Array]:
        values = dict(zip([*jaxpr.constvars, *jaxpr.invars], inputs, strict=True))

        def read(variables: Sequence[Any]) -> list[Array]:
            return [v.val if isinstance(v, jax.extend.core.Literal) else values[v] for v in variables]

        for equation in jaxpr.eqns:
            values.update(zip(equation.outvars, applied(equation, read(equation.invars))))
        return read([*jaxpr.outvars, *also])

    return run(jaxpr, inputs, also)


def shakable(function: Callable[..., Array]) -> Callable[..., Array]:
    """The same function with one more argument, last: the shake with which it is replayed."""
    jax = import_jax()

    def shaken(*given: Any) -> Array:
        *arguments, shake = given
        trace = jax.make_jaxpr(function)(*arguments)
        return replay(trace.jaxpr, [*trace.consts, *jax.tree.leaves(arguments)], shake)[0]

    return shaken


def divisors(jaxpr: Any) -> list[Any]:
    """The variables that it divides by, or raises to a power that may be negative."""
    found, literal = [], import_jax().extend.core.Literal
    for equation in jaxpr.eqns:
        name = equation.primitive.name
        if name in ("div", "pow", "rsqrt") or (name == "integer_pow" and equation.params["y"] < 0):
            found.append(equation.invars[name == "div"])
    return list(dict.fromkeys(each for each in found if not isinstance(each, literal)))


def _bound(equation: Any, operands: list[Array]) -> list[Array]:
    options = equation.primitive.get_bind_params(equation.params)
    # Older versions of JAX give a primitive's functions apart from its options.
    functions, options = options if isinstance(options, tuple) else ((), options)
    results = equation.primitive.bind(*functions, *operands, **options)
    return results if equation.primitive.multiple_results else [results]


def _key(value: Any) -> Hashable:
    """Equal only for equal values: numbers go by their bytes, and what cannot be hashed equals nothing."""
    if isinstance(value, tuple | list):
        return tuple(map(_key, value))
    if isinstance(value, np.ndarray | np.generic | float | complex):
        array = np.asarray(value)
        return array.dtype, array.shape, array.tobytes()
    try:
        hash(value)
    except TypeError:
        return object()
    return value


def on_host(array: Array) -> Array:
    jax = import_jax()
    is_key = jax.dtypes.issubdtype(getattr(array, "dtype", float), jax.dtypes.prng_key)
    return np.asarray(jax.random.key_data(array) if is_key else array)


def _is_program(value: Any) -> bool:
    core = import_jax().extend.core
    return isinstance(value, core.Jaxpr | core.ClosedJaxpr)


def fingerprint(jaxpr: Any, with_rules: bool = True) -> Hashable:
    """Equal for jaxprs that compute the same function of their constants and arguments.

    A custom derivative is a Python function, which is new at each trace unless JAX has cached it.
    """
    literal = import_jax().extend.core.Literal

    def option(value: Any, is_skipped: bool) -> Hashable:
        if isinstance(value, tuple | list):
            return tuple(option(each, is_skipped) for each in value)
        if _is_program(value):
            constants = [on_host(constant) for constant in getattr(value, "consts", ())]
            return program(getattr(value, "jaxpr", value)), _key(constants)
        return None if is_skipped and not isinstance(value, str | int) else _key(value)

    def program(jaxpr: Any) -> Hashable:
        inputs = [*jaxpr.constvars, *jaxpr.invars]
        numbers: dict[Any, Hashable] = {variable: number for number, variable in enumerate(inputs)}

        def read(variables: Sequence[Any]) -> Hashable:
            return tuple(
                (v.aval, _key(np.asarray(v.val))) if isinstance(v, literal) else numbers[v] for v in variables
            )

        steps: list[Hashable] = [variable.aval for variable in inputs]
        for equation in jaxpr.eqns:
            is_skipped = not with_rules and equation.primitive.name in RULES
            options = tuple((name, option(value, is_skipped)) for name, value in equation.params.items())
            steps.append((equation.primitive, options, read(equation.invars)))
            numbers.update((v, (len(steps), k)) for k, v in enumerate(equation.outvars))
        return *steps, read(jaxpr.outvars)

    return program(jaxpr)


def _equations(jaxpr: Any, repeats: int = 1) -> Iterator[tuple[Any, int]]:
    """Each equation, nested ones too, and how often it runs."""
    for equation in jaxpr.eqns:
        yield equation, repeats
        name = equation.primitive.name
        loops = equation.params["length"] if name == "scan" else _GUESSED_ITERATIONS if name == "while" else 1
        for value in equation.params.values():
            for inner in filter(_is_program, value if isinstance(value, tuple) else [value]):
                yield from _equations(getattr(inner, "jaxpr", inner), repeats * loops)


class Size(NamedTuple):
    """What a jaxpr costs."""

    operations: frozenset[str]
    #: The entries of the largest intermediate, and the elementwise operations of one evaluation.
    largest: int
    work: int
    has_float32: bool
    #: Whether it divides by, or takes a power with, anything but a literal.
    divides: bool

    @staticmethod
    def of(jaxpr: Any) -> "Size":
        names, largest, work, has_float32 = [], 1, 0, False
        divides, literal = False, import_jax().extend.core.Literal
        for equation, repeats in _equations(jaxpr):
            names.append(equation.primitive.name)
            entries = max((getattr(each.aval, "size", 1) for each in equation.outvars), default=1)
            largest = max(largest, entries)
            has_float32 |= any(getattr(each.aval, "dtype", None) == np.float32 for each in equation.invars)
            divides |= names[-1] in ("div", "pow") and not isinstance(equation.invars[1], literal)
            divides |= names[-1] == "integer_pow" and equation.params["y"] < 0
            if names[-1] == "dot_general":
                summed = equation.params["dimension_numbers"][0][0]
                entries *= 1 + prod(equation.invars[0].aval.shape[k] for k in summed) // _PRODUCT_SPEED
            elif names[-1] in ("cholesky", "lu", "eigh", "triangular_solve"):
                entries *= 1 + equation.invars[0].aval.shape[-1] // _PRODUCT_SPEED
            work += entries * repeats
        return Size(frozenset(names), largest, work, has_float32, divides)

    @property
    def may_cancel(self) -> bool:
        """Whether its derivatives have terms with poles, which may cancel."""
        return self.divides or not self.operations.isdisjoint(_SINGULAR)

    @property
    def may_have_poles(self) -> bool:
        return self.divides or not self.operations <= _WITHOUT_POLES

    @property
    def is_elementary(self) -> bool:
        return self.operations <= _ELEMENTARY
