"""The errors that a user can cause, and the places in formula text that it points at."""

from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import dataclass, field
from operator import itemgetter
from typing import NamedTuple

_SHOWN_WIDTH = 100


@dataclass(frozen=True)
class Source:
    """Formula text, and the name that messages give it."""

    name: str
    text: str
    #: For text gathered from a manuscript: where each stretch of it starts, and where that came from.
    origins: tuple[tuple[int, "Span"], ...] = field(default=(), compare=False)
    #: Whether it is a displayed equation, and so is to be read as TeX prints it.
    is_latex: bool = False

    def origin(self, position: int) -> "Span":
        """The character at a position as its author typed it, or the macro that gave it."""
        at = bisect_right(self.origins, position, key=itemgetter(0)) - 1
        start, whole = self.origins[at]
        end = self.origins[at + 1][0] if at + 1 < len(self.origins) else len(self.text)
        if end - start != whole.end - whole.start:
            return whole
        return Span(whole.source, whole.start + position - start, whole.start + position - start + 1)


class Span(NamedTuple):
    """A stretch of formula text."""

    source: Source
    start: int
    end: int

    @property
    def text(self) -> str:
        """The text itself, on one line."""
        return " ".join(self.source.text[self.start : self.end].split())

    @property
    def excerpt(self) -> str:
        """The text, cut short enough to quote in a message."""
        text = self.text
        return text if len(text) <= _SHOWN_WIDTH else text[: _SHOWN_WIDTH - 3] + "..."

    @property
    def typed(self) -> "Span":
        """The same stretch, in the file that its author typed."""
        if not self.source.origins:
            return self
        first, last = self.source.origin(self.start), self.source.origin(max(self.start, self.end - 1))
        return first.to(last) if first.source is last.source and first.end <= last.end else first

    @property
    def file(self) -> str:
        return self.typed.source.name

    @property
    def line(self) -> int:
        source, start, _ = self.typed
        return source.text.count("\n", 0, start) + 1

    @property
    def column(self) -> int:
        source, start, _ = self.typed
        return start - source.text.rfind("\n", 0, start)

    def to(self, other: "Span") -> "Span":
        return Span(self.source, self.start, other.end)

    def touches(self, later: "Span") -> bool:
        """Whether no space shows between the two. TeX ignores those that are typed."""
        between = self.source.text[self.end : later.start]
        return (between.strip() if self.source.is_latex else between) in ("", "\\!")

    def underlined(self) -> str:
        """The span's first line with carets under it. A long line is cut to the part that matters."""
        source, start, end = self.typed
        offset = self.column - 1
        line = source.text[start - offset :].partition("\n")[0].replace("\t", " ")
        skipped = max(0, offset - _SHOWN_WIDTH // 2) if len(line) > _SHOWN_WIDTH else 0
        line, offset = line[skipped : skipped + _SHOWN_WIDTH], offset - skipped
        carets = "^" * max(1, min(end - start, len(line) - offset))
        return f"    {line}\n    {' ' * offset}{carets}"


class TensorlapError(Exception):
    """Anything that a user can cause. An error in formula text also says where it is."""

    def __init__(self, message: str, span: Span | None = None) -> None:
        super().__init__(message, span)
        self.message = message
        self.span = span

    def __str__(self) -> str:
        if self.span is None:
            return self.message
        span = self.span
        return f"{span.file}:{span.line}:{span.column}: {self.message}\n{span.underlined()}"


class UnknownSize(TensorlapError):
    """Each interface has its own way to give a size, and so its own remedy."""

    def __init__(self, range_: str) -> None:
        self.cause = f"no input shows the size of `{range_}`"
        super().__init__(f"{self.cause}. Pass it, as in {range_}=3")
        self.range, self.args = range_, (range_,)


class TooLittleMemory(TensorlapError):
    def __init__(self, needed: int, limit: int) -> None:
        self.needed, self.limit = needed, limit
        super().__init__(self.explained("memory_limit", f"Pass memory_limit={needed} or more to `compile`"))
        self.args = (needed, limit)

    def explained(self, option: str, remedy: str) -> str:
        return (
            f"this needs about {describe_bytes(self.needed)} of working memory, and {option} is "
            f"{describe_bytes(self.limit)}. {remedy}, split the batch, or sum over a free index to make the "
            "result smaller"
        )


def describe_bytes(count: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB", "TB"):
        if count < 999.5 or unit == "TB":
            break
        count /= 1000
    return f"{count:.3g} {unit}"


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence that suggests the nearest known word, or nothing if none is near."""
    from difflib import get_close_matches

    spelt = {candidate.lower(): candidate for candidate in sorted(known)}
    nearest = get_close_matches(word[:_SHOWN_WIDTH].lower(), spelt, n=1, cutoff=0.5)
    return f" Did you mean `{spelt[nearest[0]]}`?" if nearest else ""
