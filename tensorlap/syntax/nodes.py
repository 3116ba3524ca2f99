"""Lark's tree as `Node`s, with one form for the spellings that mean the same whatever is declared."""

import re
import unicodedata
from math import factorial

from lark import Token, Tree

from tensorlap import limits
from tensorlap.errors import Source, Span, TensorlapError
from tensorlap.syntax import spelling
from tensorlap.syntax.ambiguity import refuse_ambiguous, refuse_run_together
from tensorlap.syntax.rows import span_of
from tensorlap.syntax.tree import Node

_PUNCTUATION = {"OPEN", "CLOSE", "TIMES", "OVER", "FRACTION", "BINOMIAL", "DIFFERENTIAL", "SYMMETRIC"}
_PUNCTUATION |= {"SHIFT", "REPLACE", "COEFFICIENT"}
_AT_MOST = r"\s*(?:\\leq?(?![A-Za-z])|≤)\s*"
_WHOLE_RANGE = re.compile(rf"1{_AT_MOST}(.+?){_AT_MOST}(\w+)")
_FROM_ONE = re.compile(r"\s*=\s*1\s*(?=,|$)")
_RESTRICTION = re.compile(r"[<>=≤≥≠∈:|]|\\(leq?|geq?|neq?|not|in|substack|mid|[lc]?dots)(?![A-Za-z])")


def tree_of(tree: Tree[Token] | Token, source: Source) -> Node:
    if isinstance(tree, Token):
        return _leaf(tree, source)
    parts = [tree_of(child, source) for child in tree.children]
    span = (
        Span(source, parts[0].span.start, max(part.span.end for part in parts))
        if parts
        else Span(source, 0, 0)
    )
    node = Node(str(tree.data), span, tuple(part for part in parts if part.kind not in _PUNCTUATION))
    match node.kind:
        case "reference":
            return reference(parts[0].text, parts[1:], span)
        case "group":
            return node._replace(text="[" if parts[0].text.endswith("\\{") else parts[0].text[-1])
        case "call" if source.text.startswith("\\sqrt[", span.start):
            raise TensorlapError("write this root as a power, such as `x^(1/3)`", span)
        case "call":
            places = (parts[0].span, parts[1].span.to(span))
            return Node("call", span, node.children[1:], parts[0].text, parts=places)
        case "derivative":
            return node._replace(children=node.children[2:], lower=_along(parts[1]))
        case "prefix" if parts[0].kind == "PREFIX":
            return Node("prefix", span, text=parts[0].text)
        case "prefix":
            return (
                Node("prefix", span, text="D", lower=_along(parts[1]))
                if len(parts) == 2
                else node._replace(text="D")
            )
        case "summation":
            return _summation(node)
        case "power":
            return _power(node)
        case "entry":
            return _entry(node.children[0], node.children[1], span)
        case "claim":
            refuse_run_together(node)
        case "term":
            refuse_ambiguous(node)
    return node


def _leaf(token: Token, source: Source) -> Node:
    span = span_of(token, source)
    if token.type == "SHORT_FRACTION":
        parts = re.findall("[0-9]" if len(token) > 1 else "[0-9]+", unicodedata.normalize("NFKD", token))
        return Node("fraction", span, tuple(Node("NUMBER", span, text=part) for part in parts))
    if token.type == "FACTORIAL":
        if int(token[:-1]) > limits.FACTORIAL:
            raise TensorlapError(f"this factorial is past the limit of {limits.FACTORIAL}!", span)
        return Node("FACTORIAL", span, text=str(factorial(int(token[:-1]))))
    return Node(
        token.type, span, text=token.value[1:-1] if token.type in ("STRING", "COUNT") else token.value
    )


def _along(script: Node) -> tuple[str, ...]:
    indices, blocks = spelling.blocks(script.text, script.span)
    if blocks:
        raise TensorlapError("the indices of a derivative take no comma, as in `D_kl[...]`", script.span)
    return indices


def reference(name: str, scripts: list[Node], span: Span) -> Node:
    """A name with primes and one subscript is settled here. Any other keeps its scripts as children."""
    kinds = [script.kind for script in scripts]
    if "SUPERSCRIPT" in kinds or kinds.count("SUBSCRIPT") > 1:
        return Node("reference", span, tuple(scripts), name)
    node = Node("reference", span, text=name)
    for script in scripts:
        if script.kind == "PRIMES":
            marks = re.findall(r"\\prime|['′″‴’]", script.text)
            node = node._replace(primes=node.primes + sum({"″": 2, "‴": 3}.get(mark, 1) for mark in marks))
        elif digits := spelling.digits(script.text):
            node = node._replace(text=name + digits)
        else:
            lower, blocks = spelling.blocks(script.text, script.span)
            node = node._replace(lower=lower, blocks=blocks)
    return node


def _bare_name(node: Node) -> Node | None:
    """The name, if this is one with no indices, perhaps in braces."""
    inside = node.unwrapped() if node.kind == "group" and node.text == "{" else node
    if (
        inside is not node
        and node.span.source.is_latex
        and len(inside.span.text) > 1
        and inside.span.text.isalpha()
    ):
        return None  # TeX prints `{xy}^2` as x y^2.
    return (
        inside
        if inside.kind == "reference" and not (inside.children or inside.lower or inside.upper)
        else None
    )


def _with_scripts(name: Node, scripts: list[Node], span: Span) -> Node:
    scripted = reference(name.text, scripts, span)
    return scripted._replace(primes=name.primes + scripted.primes)


def _is_inverse(power: Node) -> bool:
    """Whether its exponent is -1."""
    exponent = power.children[1:]
    if exponent[0].kind == "group":
        exponent = exponent[0].children[0].children
    return len(exponent) == 2 and exponent[0].is_minus and exponent[1].span.text == "1"


def _power(node: Node) -> Node:
    base, *scripts = node.children
    name = _bare_name(base)
    if name and scripts[0].kind == "SUPERSCRIPT":
        return _with_scripts(name, scripts, node.span)
    if scripts[-1].kind != "SUBSCRIPT":
        return node._replace(children=(name or base, *scripts))
    if not name:
        raise _no_entries(node.span)
    power = node._replace(children=(name, *scripts[:-1]))
    base = _with_scripts(name, scripts[-1:], node.span)
    if len(base.lower) == 2 and _is_inverse(power):
        return base._replace(lower=(), upper=base.lower)
    return node._replace(children=(base, *scripts[:-1]), text="_")


def _entry(group: Node, script: Node, span: Span) -> Node:
    """`{x}_i`, or `(A^{-1})_{ij}`."""
    if name := _bare_name(group):
        return _with_scripts(name, [script], span)
    inside = group.unwrapped()
    if inside.kind == "power" and _is_inverse(inside) and (name := _bare_name(inside.children[0])):
        entry = _with_scripts(name, [script], span)
        if len(entry.lower) == 2:
            return entry._replace(lower=(), upper=entry.lower)
    raise _no_entries(span)


def _no_entries(span: Span) -> TensorlapError:
    return TensorlapError(
        "only a name, or the inverse of one as in `(A^{-1})_{ij}`, takes indices. Put them on each matrix "
        "inside, as in `A_ik B_kj` or `inverse(A_ij + B_ij)`",
        span,
    )


def _summation(node: Node) -> Node:
    """Its one child, if it has any, is the name that it runs to."""
    lower = [script for script in node.children if script.kind == "SUBSCRIPT"]
    upper = [script for script in node.children[1:] if script.kind != "SUBSCRIPT"]
    if len(lower) != 1 or len(upper) > 1:
        raise TensorlapError(
            "a sum needs one subscript that names its indices, as in `sum_ij`. An index that occurs twice in "
            "a product is summed without one",
            node.span,
        )
    body = spelling.script_body(lower[0].text)
    ends = [spelling.script_body(each.text) if each.text else each.span.text.strip("{ }") for each in upper]
    if (whole := _WHOLE_RANGE.fullmatch(body)) and not upper:
        body, ends = whole[1], [whole[2]]
    body = _FROM_ONE.sub("", body)
    if restriction := _RESTRICTION.search(body):
        pairs = (
            ". Over `i < j` each pair would count once, and over `i != j` twice. The second is `sum_ij (1 - "
            "delta_ij) ...`, and the first is half of that if the terms are symmetric"
        )
        is_of_pairs = restriction[0] in ("<", ">", "≠", "\\ne", "\\neq", "\\le", "\\leq")
        cause = "a sum runs over the whole range, from 1. Write it so, and add or take away the other terms"
        raise TensorlapError(cause + pairs * is_of_pairs, lower[0].span)
    place = upper[0].span if upper else lower[0].span
    indices = spelling.blocks("_" + body, lower[0].span)[0]
    return Node("summation", node.span, tuple(Node("NAME", place, text=end) for end in ends), lower=indices)
