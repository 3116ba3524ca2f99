"""Checks that one name may stand for an input, in `replace(expr, h = hstar)`."""

from collections.abc import Callable

from tensorlap.algebra.heads import PARAMETERS, AlgebraError, Input, delta, slot_labels
from tensorlap.algebra.polynomial import Polynomial, is_symmetric, of_head
from tensorlap.algebra.series import exact_expander
from tensorlap.errors import TensorlapError
from tensorlap.meaning.scope import Scope
from tensorlap.meaning.symbols import Declared, Defined, Moments, Symbol, derivative
from tensorlap.syntax.tree import Node


def replacement(old_node: Node, new_node: Node, scope: Scope) -> tuple[Symbol, Callable[[Input], Polynomial]]:
    """What stands for the input `old_node`, and what each array of that input becomes."""
    for node in (old_node, new_node):
        if node.lower or node.upper:
            raise TensorlapError(
                f"`replace` takes bare names: write `{node.text}` without indices", node.span
            )
    old = scope.lookup(old_node)
    over = old.ranges[0] if old.ranges else PARAMETERS
    identity = Defined("delta", None, ranges=(over, over), polynomial=of_head(delta(over)))
    new = identity if new_node.text == "delta" else scope.lookup(new_node)
    if not isinstance(old, Declared):
        raise TensorlapError(f"only an input can be replaced, and `{old.name}` is not one", old_node.span)
    is_family = isinstance(new, Moments) or (isinstance(new, Declared) and new.family)
    if old.ranges != new.ranges or (not new.any_rank if old.family else is_family):
        raise TensorlapError(f"`{new.name}` does not have the same slots as `{old.name}`", new_node.span)
    if old.family:
        return new, lambda head: new.value(head.rank)
    value = new.value(len(old.ranges))
    slots = slot_labels(len(old.ranges))
    if not all(provably_symmetric(value, slots[first], slot) for first, slot in zip(old.groups, slots)):
        raise TensorlapError(
            f"`{new.name}` does not have the symmetry declared for `{old.name}`", new_node.span
        )
    return new, lambda head: derivative(value, len(old.ranges), head.rank)


def provably_symmetric(polynomial: Polynomial, first: str, second: str) -> bool:
    if is_symmetric(polynomial, first, second):
        return True
    try:
        return is_symmetric(exact_expander({}).expand(polynomial), first, second)
    except AlgebraError:
        return False
