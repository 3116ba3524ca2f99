"""Takes lme4's additions out of a model formula. What is left is for formulaic."""

import ast
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

from tensorlap.errors import TensorlapError, did_you_mean

_QUOTED = r"""`[^`]*`|"[^"]*"|'[^']*'"""
_NAME = r"[^\W\d][\w.]*"
#: Quoted text, a caret, or a name that is neither a function's nor a keyword argument's.
_WORD = re.compile(rf"{_QUOTED}|\^|(?<![\w.])(?>{_NAME})(?!\s*(?:\(|=(?!=)))")
_R_WORDS = {"^": "**", "TRUE": "True", "FALSE": "False"}
_NOT_COLUMNS = re.compile(r"(np|contr)\..*|True|False|None|and|or|not|in|Treatment|Sum|Helmert|Poly|Diff")


class RandomTerm(NamedTuple):
    """`(effects | group)`. The group's levels are the combinations of its columns' values."""

    effects: str
    group: tuple[str, ...]
    correlated: bool


@dataclass(frozen=True)
class Formula:
    #: One expression, or the successes and failures of `cbind`.
    response: tuple[str, ...]
    fixed: str
    offsets: tuple[str, ...]
    random: tuple[RandomTerm, ...]


def parse(text: str, columns: Collection[str]) -> Formula:
    if not isinstance(text, str):
        raise TensorlapError(f'`formula` is text such as "y ~ x + (1|g)", not {type(text).__name__}')
    text = re.sub(r"\bas\.factor\(", "factor(", text)
    if "%in%" in re.sub(_QUOTED, "", text):
        raise TensorlapError("`%in%` is not read, since formulaic and R disagree on it. Write `a:b` or `b/a`")
    sides = _split(_WORD.sub(lambda word: _in_python(word[0], columns), text), "~")
    if len(sides) != 2 or not all(sides):
        raise TensorlapError(f'a formula has a response, one `~` and terms, as in "y ~ x + (1|g)": {text!r}')
    fixed, offsets = ["1"], []
    random: list[RandomTerm] = []
    for sign, term in _signed_terms(sides[1]):
        inside = _arguments("", term)
        if inside is not None and len(_split(inside, "|")) > 1 and sign == "+":
            random.extend(_random_terms(inside))
        elif (offset := _arguments("offset", term)) is not None and sign == "+":
            offsets.append(offset)
        elif "|" in re.sub(_QUOTED, "", term) and _arguments("I", term) is None:
            raise TensorlapError(f"add each random term in its own brackets, as in `+ (1|g)`: `{term}`")
        elif re.search(r"(?<![\w.)])\.(?!\w)", re.sub(_QUOTED, "", term)):
            raise TensorlapError("`.` for all other columns is not read. Name them")
        else:
            fixed.append(f"{sign} {term}")
    if not random:
        raise TensorlapError("the formula has no random term such as `(1|g)`. Without one, use `tl.glm`")
    pair = _arguments("cbind", sides[0])
    response = [sides[0]] if pair is None else _split(pair, ",")
    if pair is not None and len(response) != 2:
        raise TensorlapError(f"`cbind` takes the successes and the failures, not `{pair}`")
    return Formula(tuple(response), " ".join(fixed), tuple(offsets), tuple(random))


def columns_in(*expressions: str) -> list[str]:
    words = (word for text in expressions for word in _WORD.findall(text))
    names = (word.strip("`") for word in words if word[0] not in "\"'" and not _NOT_COLUMNS.fullmatch(word))
    return list(dict.fromkeys(names))


def column_named(expression: str) -> str | None:
    """The column, if the expression is nothing more, or only calls it a factor."""
    expression = (_arguments("(?:factor|C)", expression) or expression).strip()
    return expression.strip("`") if re.fullmatch(rf"`[^`]*`|{_NAME}", expression) else None


def require_column(name: str, columns: Collection[str]) -> None:
    if name not in columns:
        raise TensorlapError(f"`data` has no column `{name}`.{did_you_mean(name, columns)}")


def is_condition(expression: str, flags: Collection[str]) -> bool:
    """Whether it is true or false in each row, as the columns `flags` are.

    Refuses the uses of conditions that Python would read otherwise than R does.
    """

    def holds(node: ast.AST) -> bool:
        match node:
            case ast.BinOp(left, ast.BitAnd() | ast.BitOr() | ast.Mult(), right):
                return holds(left) and holds(right)
            case ast.Call(ast.Name("I"), [inner]) | ast.UnaryOp(ast.Invert(), inner):
                return holds(inner)
            case ast.Name(name) | ast.Constant(str(name)):
                return name in flags
        return isinstance(node, ast.Compare)

    tree = ast.parse(re.sub(r"`([^`]*)`", lambda name: repr(name[1]), expression), mode="eval").body
    for node in ast.walk(tree):
        if (
            isinstance(node, ast.BinOp)
            and isinstance(node.op, ast.Add)
            and holds(node.left)
            and holds(node.right)
        ):
            raise TensorlapError(
                f"to count conditions, start with a number, as in `0 + a + b`: `{expression}`"
            )
        sides = [node.left, *node.comparators] if isinstance(node, ast.Compare) else []
        if any(isinstance(side, ast.BinOp) and isinstance(side.op, ast.BitAnd | ast.BitOr) for side in sides):
            raise TensorlapError(f"put brackets round each comparison beside `&` or `|`: `{expression}`")
    return holds(tree)


def _in_python(word: str, columns: Collection[str]) -> str:
    """R's powers and dotted names mean something else to Python."""
    if word in columns and word != "^":
        return f"`{word}`" if "." in word or _NOT_COLUMNS.fullmatch(word) else word
    if word in _R_WORDS:
        return _R_WORDS[word]
    for name in columns_in(word):
        require_column(name, columns)
    return word


def _outside_brackets(text: str) -> str:
    """The text with all that is inside brackets or quotes blanked out."""
    bare = re.sub(_QUOTED, lambda quoted: "_" * len(quoted[0]), text)
    depths = list(accumulate(((letter in "([{") - (letter in ")]}") for letter in bare), initial=0))
    if depths[-1] or min(depths) < 0:
        raise TensorlapError(f"the brackets do not match in `{text}`")
    return "".join("_" if before and after else c for c, before, after in zip(bare, depths, depths[1:]))


def _split(text: str, separator: str) -> list[str]:
    cuts = [at for at, letter in enumerate(_outside_brackets(text)) if letter == separator]
    return [text[start + 1 : end].strip() for start, end in zip([-1, *cuts], [*cuts, len(text)])]


def _signed_terms(text: str) -> Iterator[tuple[str, str]]:
    for added in _split(text, "+"):
        first, *removed = _split(added, "-")
        if not all(removed) or not added:
            raise TensorlapError(f"a `+` or `-` has no term beside it in `{text}`")
        yield from [("+", first)] if first else []
        yield from (("-", term) for term in removed)


def _arguments(function: str, term: str) -> str | None:
    """What is inside the brackets, if the whole term is one call of that function."""
    call = re.fullmatch(rf"{function}\s*\((_*)\)", _outside_brackets(term))
    return term[call.start(1) : call.end(1)] if call else None


def _random_terms(text: str) -> Iterator[RandomTerm]:
    effects, *between, grouping = _split(text, "|")
    if between not in ([], [""]) or not effects or not grouping:
        raise TensorlapError(f"a random term is `(effects | group)` or `(effects || group)`, not `({text})`")
    group: list[str] = []
    for level in _split(grouping, "/"):
        for part in _split(level, ":"):
            if (name := column_named(part)) is None:
                raise TensorlapError(f"a group is a column, `a:b` or `a/b`, not `{grouping}`")
            group.append(name)
        yield RandomTerm(effects, tuple(dict.fromkeys(group)), not between)
