"""The user's query: telling its code from its strings and comments, and finding its :name parameters."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping

from etl.errors import UsageError
from etl.values.frozen import frozen

# After a word or a colon, a colon belongs to a slice (a[lo:hi]) or a cast (x::date).
_PARAMETER = re.compile(r"(?<![\w:]):([^\W\d]\w*)")
_READS = re.compile(r"[\s(]*(SELECT|WITH|VALUES|TABLE)\b", re.IGNORECASE)
_WRITES = re.compile(r"(?<![\w.:$@])INTO(?![\w$])", re.IGNORECASE)
_UNDECODED = re.compile("[\ud800-\udfff]")  # how Python keeps stray bytes of a command line
_COMMENT_EDGE = re.compile(r"/\*|\*/")


@frozen
class Syntax:
    """How a dialect writes the parts of a query that are not code, as regular expressions."""

    quoted: str
    comment: str
    nested_comments: bool = False


@frozen
class Query:
    """One statement that reads, and a value for each of its parameters."""

    text: str
    code: str  # see `code_of`
    params: Mapping[str, object]

    def render(self, write: Callable[[object, str], str]) -> str:
        """The SQL, with `write(value, the code before it)` in the place of each parameter."""
        pieces, done = [], 0
        for match in _PARAMETER.finditer(self.code):
            before = self.code[: match.start()].rstrip()
            pieces += [self.text[done : match.start()], write(self.params[match[1]], before)]
            done = match.end()
        return "".join(pieces) + self.text[done:]


def parse(text: str, params: Mapping[str, object], syntax: Syntax, place: str) -> Query:
    if any(isinstance(each, str) and _UNDECODED.search(each) for each in (text, *params.values())):
        raise UsageError("the query or a parameter is not valid text", place=place, cure="Give it in UTF-8.")
    code = code_of(text, syntax).rstrip("; \t\r\n\f")
    if ";" in code:
        raise UsageError("the query holds several statements", place=place, cure="Give --query one SELECT.")
    if not _READS.match(code) or _WRITES.search(code):
        raise not_a_read(place)
    check_params(_PARAMETER.findall(code), params, place)
    return Query(text[: len(code)], code, params)


def not_a_read(place: str) -> UsageError:
    return UsageError(
        "the query must only read", place=place, cure="Give --query one SELECT that changes nothing."
    )


def check_params(wanted: list[str], params: Mapping[str, object], place: str) -> None:
    for name in wanted:
        if name not in params:
            raise UsageError(f":{name} has no value", place=place, cure=f"Add --param {name}=VALUE.")
    for name in params:
        if name not in wanted:
            raise UsageError(
                f"the parameter {name!r} is not used",
                place=place,
                cure=f"Write :{name} in --query, with no quotes around it, or drop the --param.",
            )


def code_of(text: str, syntax: Syntax) -> str:
    """A text of the same length, with spaces for comments and quote marks for all that is quoted."""
    not_code = re.compile(f"(?P<comment>{syntax.comment})|{syntax.quoted}", re.DOTALL)
    pieces, done = [], 0
    while match := not_code.search(text, done):
        start, end = match.span()
        if syntax.nested_comments and match[0].startswith("/*"):
            end = _end_of_nested_comment(text, start)
        pieces += [text[done:start], (" " if match["comment"] else "'") * (end - start)]
        done = end
    return "".join(pieces) + text[done:]


def _end_of_nested_comment(text: str, start: int) -> int:
    depth = 0
    for edge in _COMMENT_EDGE.finditer(text, start):
        depth += 1 if edge[0] == "/*" else -1
        if not depth:
            return edge.end()
    return len(text)
