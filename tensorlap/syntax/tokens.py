"""The pass between lexer and parser: keywords, balanced brackets, and where statements end."""

from collections.abc import Iterator

from lark import Token

from tensorlap import limits
from tensorlap.errors import Source, Span, TensorlapError
from tensorlap.syntax import spelling

_STATEMENT_WORDS = ("use", "function", "tensor", "scalar", "index", "moments", "assume", "check")
KEYWORDS = {
    **{word: f"_{word.upper()}" for word in (*_STATEMENT_WORDS, "in", "of", "Normal")},
    **{word: word.upper() for word in ("symmetric", "sum", "shift", "replace", "coefficient")},
    **dict.fromkeys(("E", "O", "exp", "log", "sqrt", "logdet", "det", "inverse"), "CALL"),
    "D": "DERIVATIVE",
}
_OPERATORS = {"SIGN", "TIMES", "OVER", "_EQUALS", "_SAME"}
_UNFINISHED = _OPERATORS | {"_COMMA", "_COLON", "_TILDE"}
_CLOSER = {"(": ")", "[": "]", "{": "}"}


def span_of(token: Token, source: Source) -> Span:
    return Span(source, token.start_pos or 0, token.end_pos or 0)


def refine(tokens: Iterator[Token], source: Source) -> Iterator[Token]:
    """The lexer's tokens as the grammar expects them."""
    brackets: list[Token] = []
    previous: Token | None = None
    line_break: Token | None = None
    for token in tokens:
        if token.type == "_NEWLINE":
            if previous is not None and not brackets and previous.type not in _UNFINISHED:
                line_break = line_break or token
            continue
        if line_break is not None and token.type not in _OPERATORS:
            yield line_break
            previous = line_break
        line_break = None
        if token.type == "NAME":
            token.value = spelling.name(token.value, span_of(token, source))
            token.type = KEYWORDS.get(token.value, "NAME")
        elif token.type in ("OPEN", "CLOSE"):
            _balance(token, brackets, source)
        elif token.type == "NUMBER" and previous is not None and previous.type == "NUMBER":
            raise TensorlapError(
                "two numbers stand side by side. Join their digits, or put `*` or `+` between them",
                span_of(previous, source).to(span_of(token, source)),
            )
        previous = token
        yield token
    if brackets:
        raise TensorlapError("this bracket is never closed", span_of(brackets[-1], source))


def _balance(token: Token, brackets: list[Token], source: Source) -> None:
    span = span_of(token, source)
    if token.type == "OPEN":
        brackets.append(token)
        if len(brackets) > limits.NESTING:
            raise TensorlapError(f"brackets are nested past the limit of {limits.NESTING}", span)
    elif not brackets:
        raise TensorlapError("this bracket closes nothing", span)
    elif _CLOSER[(opener := brackets.pop())[-1]] != token[-1]:
        line = span_of(opener, source).line
        raise TensorlapError(f"`{token[-1]}` does not match the `{opener[-1]}` opened on line {line}", span)
