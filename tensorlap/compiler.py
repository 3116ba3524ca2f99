"""From questions about a file to a compiled formula."""

from collections.abc import Sequence
from math import inf

from tensorlap.algebra.conditions import Condition, resolved
from tensorlap.algebra.operations import Normal
from tensorlap.errors import TensorlapError
from tensorlap.meaning.queries import Query
from tensorlap.meaning.scope import Scope
from tensorlap.planning.program import Output, Program
from tensorlap.running.arguments import Interface


def program_of(queries: Sequence[Query]) -> Program:
    outputs = []
    conditions: dict[Condition, None] = {}
    for query in queries:
        expander = query.expander(as_written=True)
        with query.scope.placing_errors(query.span):
            expanded = expander.expand(query.polynomial, query.limit)
            conditions.update(dict.fromkeys(resolved(query.conditions, expander)))
        for leaf in expanded.leaves:
            if isinstance(leaf, Normal):
                raise TensorlapError(
                    f"`{leaf.name}` is random and has no value. Put it inside `E[...]`", query.span
                )
        outputs.append(Output(expanded, query.axes))
    # A covariance that no pairing used, as in `E[z_i]`, is not worth asking the user for.
    needed = set(Program(tuple(outputs), tuple(c for c in conditions if c.requirement != "definite")).inputs)
    used = [c for c in conditions if c.requirement == "definite" and c.subject.leaves <= needed]
    implied = {condition._replace(requirement="invertible") for condition in used}
    kept = [*used, *(c for c in conditions if c.requirement != "definite" and c not in implied)]
    return Program(tuple(outputs), tuple(kept))


def interface_of(scope: Scope) -> Interface:
    inputs = scope.inputs
    zeros = [inputs[name].head(rank) for (name, rank), order in scope.assumptions.items() if order == inf]
    return Interface(
        {name: symbol.ranges for name, symbol in inputs.items()}, frozenset(scope.sizes), tuple(zeros)
    )
