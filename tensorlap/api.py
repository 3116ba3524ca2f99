"""A file of formulas, and the three things that users do with one."""

import os
from typing import TYPE_CHECKING

from tensorlap import limits
from tensorlap.algebra.conditions import resolved
from tensorlap.checking.judge import judge
from tensorlap.checking.report import Report
from tensorlap.errors import TensorlapError
from tensorlap.meaning.files import load_module, parse_module
from tensorlap.meaning.queries import read_lone_claim, read_query
from tensorlap.meaning.statements import Module
from tensorlap.printing.expansion import Expansion
from tensorlap.printing.styles import TEXT
from tensorlap.printing.terms import Context

if TYPE_CHECKING:
    from tensorlap.running.compiled import Compiled


class Formulas:
    """The names, assumptions and claims of one file. Made by `load` and `parse`."""

    def __init__(self, module: Module) -> None:
        self._module = module

    def __repr__(self) -> str:
        return f"<formulas {self._module.name}: {', '.join(self._module.scope.symbols)}>"

    @property
    def names(self) -> dict[str, str]:
        """Each name, with the indices that it was declared with, and what kind of thing it is."""
        symbols = self._module.scope.symbols.values()
        return {TEXT.tensor(symbol.name, symbol.letters): symbol.kind for symbol in symbols}

    @property
    def inputs(self) -> dict[str, bool]:
        """Each name that a compiled formula accepts, and whether it takes a mapping of arrays."""
        scope = self._module.scope
        arrays = {name: symbol.varies or symbol.family for name, symbol in scope.inputs.items()}
        return arrays | dict.fromkeys(["n", *scope.sizes], False)

    @property
    def claims(self) -> list[str]:
        """The label, or else the text, of each of the file's own checks."""
        return [claim.label or claim.span.excerpt for claim in self._module.claims]

    def expand(self, expression: str) -> Expansion:
        """Any expression in the file's names, as merged terms."""
        query = read_query(expression, self._module.scope)
        expander = query.expander()
        with query.scope.placing_errors(query.span):
            expanded = expander.expand(query.polynomial, query.limit)
            resolved(query.conditions, expander)  # Refuses a division by zero that has cancelled.
            return Expansion(
                expanded, query.limit, Context(query.axes, query.scope.rows, query.scope.assumptions)
            )

    def compile(
        self, *expressions: str, validate: bool = True, memory_limit: int = limits.DEFAULT_MEMORY
    ) -> "Compiled":
        """A function of the inputs. Several expressions share their work, and give a tuple.

        `validate=False` skips the checks that read the data. `memory_limit` is in bytes, beyond the inputs.
        """
        # Expanding and checking need no arrays, and start faster without NumPy.
        from tensorlap.compiler import interface_of, program_of
        from tensorlap.running.compiled import Compiled

        if not expressions:
            raise TensorlapError('name what to compile, as in compile("a1")')
        scope = self._module.scope
        program = program_of([read_query(expression, scope) for expression in expressions])
        return Compiled(program, interface_of(scope), validate, memory_limit)

    def check(self, *claims: str) -> Report:
        """Decides the given claims, such as `"x == y"`, or else the file's own checks."""
        if claims:
            return judge([read_lone_claim(claim, self._module.scope) for claim in claims])
        if not self._module.claims:
            raise TensorlapError(
                f'{self._module.name} has no checks. Add a line such as `check "label": A == B`'
            )
        return judge(self._module.claims)


def load(name: str | os.PathLike[str]) -> Formulas:
    """The formulas of a bundled file, such as `"laplace"`, or of the file at a path."""
    return Formulas(load_module(name))


def parse(text: str) -> Formulas:
    """The formulas in a string. Its `use "file.tlap"` lines look in the working directory."""
    return Formulas(parse_module(text))
