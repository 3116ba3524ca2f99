"""The manuscript's own commands. They are expanded by putting text for text, and nothing is executed."""

import re
from collections import ChainMap
from collections.abc import Container, Iterator
from typing import NamedTuple

from tensorlap import limits
from tensorlap.errors import TensorlapError
from tensorlap.manuscript.pieces import Piece, Stream, text_of
from tensorlap.syntax.spelling import GREEK

_COMMANDS = ("\\newcommand", "\\renewcommand", "\\providecommand", "\\DeclareRobustCommand")
_ENVIRONMENTS = ("\\newenvironment", "\\renewenvironment")
_PRIMITIVES = ("\\def", "\\gdef")
#: These define a command in a way that is not followed here.
_UNREAD = ("\\edef", "\\xdef", "\\NewDocumentCommand", "\\RenewDocumentCommand", "\\DeclareDocumentCommand")
DEFINING = (*_COMMANDS, *_ENVIRONMENTS, *_PRIMITIVES, *_UNREAD, "\\DeclareMathOperator", "\\let", "\\global")
#: What `\providecommand` leaves as it is, of the commands that the notation reads.
_OWN = {
    *GREEK,
    "exp",
    "log",
    "ln",
    "det",
    "sqrt",
    "sum",
    "frac",
    "binom",
    "hat",
    "bar",
    "tilde",
    "boldsymbol",
}
_FRACTIONS = [f"\\{style}{name}" for style in ("", "d", "t") for name in ("frac", "binom")]


class _Macro(NamedTuple):
    #: None if the definition could not be followed, or if it is not known which of two holds.
    body: list[Piece] | None
    arguments: int = 0
    #: What the first argument is if it is left out, where it may be.
    default: list[Piece] | None = None
    #: Whether the body is one of LaTeX's own commands, under another name.
    is_final: bool = False

    @property
    def meaning(self) -> tuple[str | None, int, str | None]:
        body, default = (None if each is None else text_of(each) for each in (self.body, self.default))
        return body, self.arguments, default


class Macros:
    def __init__(self) -> None:
        self._known: ChainMap[str, _Macro] = ChainMap()
        self._produced = 0

    def __contains__(self, name: str) -> bool:
        return name in self._known

    def start_statement(self) -> None:
        self._produced = 0

    def enter_group(self) -> None:
        self._known.maps.insert(0, {})

    def leave_group(self, is_certain: bool) -> None:
        """Braces may be a group, or the argument of a command that runs what is in them."""
        if len(self._known.maps) > 1:
            inner = self._known.maps.pop(0)
            if not is_certain:
                for name, macro in inner.items():
                    self._set(name, macro, is_certain=False)

    def _set(self, name: str, macro: _Macro, is_certain: bool) -> None:
        is_clear = is_certain or self._known.get(name, macro).meaning == macro.meaning
        self._known[name] = macro if is_clear else _Macro(None)

    def leads_to(self, name: str, commands: Container[str]) -> bool:
        """Whether one of the commands is in the macro's body, or in that of a macro in it."""
        reached = [name]
        for each in reached:
            for piece in self._known[each].body or ():
                if piece.text in commands:
                    return True
                if piece.text in self._known and piece.text not in reached:
                    reached.append(piece.text)
        return False

    def define(self, command: Piece, stream: Stream, is_certain: bool) -> None:
        """Reads the definition that starts with one of the commands in `DEFINING`."""
        is_global = command.text in ("\\global", "\\gdef", "\\xdef")
        if command.text == "\\global":
            command = stream.symbol() or command
            if command.text not in DEFINING:
                return
        stream.takes("*")
        name = text_of(stream.argument(command))
        # LaTeX's inner names cannot stand in an equation.
        if name == "\\csname":
            name += text_of(stream.until("\\endcsname", command))
        elif stream.is_next("@") or (name == "\\@" and not stream.is_next("{")):
            name += text_of(stream.word())
        macro = self._read(command, name, stream)
        name = f"\\begin{{{name}}}" if command.text in _ENVIRONMENTS else name
        if command.text != "\\providecommand" or not (name in self._known or name[1:] in _OWN):
            self._set(name, macro, is_certain)
            if is_global:
                for scope in self._known.maps:
                    scope[name] = self._known[name]

    def _read(self, command: Piece, name: str, stream: Stream) -> _Macro:
        macro = _Macro(None)
        if command.text in (*_COMMANDS, *_ENVIRONMENTS):
            count, default = text_of(stream.optional(command) or []), stream.optional(command)
            body = stream.argument(command)
            if re.fullmatch(r"[0-9]?", count):
                macro = _Macro(body, int(count or 0), default)
            if command.text in _ENVIRONMENTS:
                self._known[f"\\end{{{name}}}"] = _Macro(stream.argument(command))
        elif command.text in _PRIMITIVES:
            pattern = text_of(stream.until("{", command))
            body = stream.until("}", command)
            macro = _Macro(body if "#1#2#3#4#5#6#7#8#9".startswith(pattern) else None, len(pattern) // 2)
        elif command.text == "\\DeclareMathOperator":
            texts = ("\\operatorname", "{", text_of(stream.argument(command)), "}")
            macro = _Macro([command._replace(text=text) for text in texts if text])
        elif command.text == "\\let":
            stream.takes("=")
            other = stream.symbol() or command
            macro = self._known.get(other.text, _Macro([other], is_final=True))
        return macro

    def expanded(self, stream: Stream) -> Iterator[Piece]:
        """The stream's pieces, with no macro left."""
        for piece in map(stream.with_name, stream):
            if piece.text in self._known:
                yield from self.expand(piece, stream)
            elif piece.text in ("\\ensuremath", "\\mathop"):
                stream.push(stream.argument(piece))
            elif piece.text not in ("\\xspace", "\\protect", "\\relax"):
                self._brace_macros(piece, stream)
                yield piece

    def _brace_macros(self, command: Piece, stream: Stream) -> None:
        """In `\\frac1\\p`, all of `\\p` is below the line."""
        pieces: list[Piece] = []
        for _ in range(2 if command.text in _FRACTIONS else 0):
            if (first := stream.symbol()) is None:
                break
            opening, closing = first._replace(text="{"), first._replace(text="}")
            if first.text == "{":
                pieces += [first, *stream.through("}", command)]
            else:
                pieces += [opening, first, closing] if first.text in self._known else [first]
        stream.push(pieces)

    def expand(self, use: Piece, stream: Stream) -> list[Piece]:
        """Puts the macro's body back on the stream, and gives whatever must not be expanded again."""
        body, count, default, is_final = self._known[use.text]
        if body is None:
            raise TensorlapError(
                f"what `{use.text}` stands for cannot be told without running LaTeX. Define it once, with "
                "`\\newcommand`",
                use.span,
            )
        if use.depth >= limits.MACRO_DEPTH:
            raise TensorlapError(
                f"macros are nested past the limit of {limits.MACRO_DEPTH} in `{use.text}`. Does it use "
                f"itself?",
                use.span,
            )
        arguments = []
        if default is not None:
            given = stream.optional(use)
            arguments.append(self._placed(default, use) if given is None else given)
        arguments += [stream.argument(use) for _ in range(count - len(arguments))]
        pieces: list[Piece] = []
        for piece in self._placed(body, use):
            if pieces and pieces[-1].text == "#" and piece.text[0] in "123456789"[:count]:
                rest = [piece._replace(text=piece.text[1:])] if piece.text[1:] else []
                pieces[-1:] = [*arguments[int(piece.text[0]) - 1], *rest]
            else:
                pieces.append(piece)
        self._produced += 1 + sum(len(piece.text) for piece in pieces)
        if self._produced > limits.MACRO_CHARACTERS:
            raise TensorlapError(
                f"macros expand past the limit of {limits.MACRO_CHARACTERS:,} characters", use.span
            )
        stream.push([] if is_final else pieces)
        return pieces if is_final else []

    def _placed(self, body: list[Piece], use: Piece) -> list[Piece]:
        """An error in a macro's body is shown where the macro is used."""
        return [
            Piece(piece.text, use.span, use.depth + 1) for piece in body if not piece.text.startswith("%")
        ]
