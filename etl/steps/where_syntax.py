"""The text of --where as a tree. It is parsed with Python's grammar and never run."""

from __future__ import annotations

import ast
import re
import warnings
from collections.abc import Callable
from decimal import Decimal
from typing import Any, NamedTuple, TypeVar

from etl.errors import UsageError
from etl.values import exact_json
from etl.values.paths import FieldPath

_OPERATORS = {ast.Eq: "==", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="}
_MIRRORED = {"==": "==", "<": ">", "<=": ">=", ">": "<", ">=": "<="}
_WORDS = {"null": "None", "true": "True", "false": "False"}
_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|`([^`]+)`""")
T = TypeVar("T")


class Column(NamedTuple):
    path: FieldPath
    pointer: str  # the expression with this column underlined


class Test(NamedTuple):
    """`operator` is a comparison, "in", "contains", "null" or "true"."""

    operator: str
    column: Column
    operand: Any = None  # a Column, a value, or for "in" a tuple of values


class Logic(NamedTuple):
    operator: str  # "and", "or" or "not"
    terms: tuple[Node, ...]


Node = Test | Logic


def parse(text: str, option: str) -> Node:
    parser = Parser(text)
    parser.option = option
    return parser.parse(parser._condition)


def meaning(part: Any) -> Any:
    """A tree without its spelling, for comparing it with another."""
    if isinstance(part, Column):
        return list(part.path)
    return tuple(map(meaning, part)) if isinstance(part, tuple) else part


def tests(node: Node) -> list[Test]:
    return [node] if isinstance(node, Test) else [test for term in node.terms for test in tests(term)]


class Parser:
    """Turns conditions into trees. --add builds its expressions on it."""

    option = "--where"
    allowed = "Use columns and values with == != < <= > >=, in, is None, and, or, not."

    def __init__(self, text: str) -> None:
        self.text = re.sub(r"[\r\n]", " ", text).strip()
        # A name in backticks becomes an identifier of the same length, so that positions stay true.
        self.source = _QUOTED.sub(lambda match: "_" * len(match[0]) if match[1] else match[0], self.text)

    def parse(self, build: Callable[[ast.expr], T]) -> T:
        try:
            with warnings.catch_warnings(action="ignore"):  # Python's would speak of a file and a line.
                tree = ast.parse(self.source, mode="eval")
            return build(tree.body)
        except SyntaxError as error:
            start = max((error.offset or len(self.text) + 1) - 1, 0)
            pointer = self._underline(start, start + 1)
            hint = (
                "The syntax is Python's: ==, and, or, not, is None."
                " Put text and dates in quotes, and a name with spaces in `backticks`."
            )
            raise UsageError(
                re.split("[.;]", str(error.msg))[0], place=self.option, cure=f"{pointer}\n  {hint}"
            ) from None
        except (RecursionError, MemoryError, ValueError):
            raise UsageError("the expression is too deeply nested", place=self.option) from None

    def _span(self, node: ast.expr) -> tuple[int, int]:
        raw = self.source.encode()
        return len(raw[: node.col_offset].decode()), len(raw[: node.end_col_offset].decode())

    def _underline(self, start: int, end: int) -> str:
        return f"{self.text}\n  {' ' * start}{'^' * (end - start)}"

    def pointer(self, node: ast.expr) -> str:
        return self._underline(*self._span(node))

    def _refuse(self, node: ast.expr, problem: str = "this is not supported") -> UsageError:
        return UsageError(problem, place=self.option, cure=f"{self.pointer(node)}\n  {self.allowed}")

    def _condition(self, node: ast.expr) -> Node:
        match node:
            case ast.BoolOp():
                return Logic(
                    "and" if isinstance(node.op, ast.And) else "or", tuple(map(self._condition, node.values))
                )
            case ast.UnaryOp(op=ast.Not()):
                return Logic("not", (self._condition(node.operand),))
            case ast.Compare():
                terms = tuple(
                    map(self._comparison, [node.left, *node.comparators], node.ops, node.comparators)
                )
                return terms[0] if len(terms) == 1 else Logic("and", terms)
        column = self._operand(node)
        if not isinstance(column, Column):
            raise self._refuse(node, "a value alone is not a condition")
        return Test("true", column)

    def _comparison(self, left: ast.expr, operator: ast.cmpop, right: ast.expr) -> Node:
        opposites: dict[type, ast.cmpop] = {ast.NotEq: ast.Eq(), ast.NotIn: ast.In(), ast.IsNot: ast.Is()}
        if type(operator) in opposites:
            return Logic("not", (self._comparison(left, opposites[type(operator)], right),))
        first = self._operand(left)
        if isinstance(operator, ast.In) and isinstance(right, ast.List | ast.Tuple | ast.Set):
            values = tuple(map(self._operand, right.elts))
            if not isinstance(first, Column) or any(isinstance(value, Column) for value in values):
                raise self._refuse(right, "write COLUMN in [values]")
            return Test("in", first, values)
        second = self._operand(right)
        if isinstance(operator, ast.In):
            if isinstance(first, Column) or not isinstance(second, Column) or first is None:
                raise self._refuse(right, "write COLUMN in [values], or VALUE in COLUMN")
            return Test("contains", second, first)
        if isinstance(operator, ast.Is) and not isinstance(second, bool | None):
            raise self._refuse(right, "`is` goes with None, True or False")
        symbol = _OPERATORS.get(type(operator), "==")
        if not isinstance(first, Column):
            first, second, symbol = second, first, _MIRRORED[symbol]
        if not isinstance(first, Column):
            raise self._refuse(left, "one side must be a column")
        if second is None and symbol != "==":
            raise self._refuse(right, "None has no order")
        return Test("null", first) if second is None else Test(symbol, first, second)

    def _operand(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value=float()):
                digits = self.text[slice(*self._span(node))]
                return exact_json.number(digits)
            case ast.Constant(value=str() | int() | None):
                return node.value
            case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float())):
                number = self._operand(node.operand)
                return number.copy_negate() if isinstance(number, Decimal) else -number
            case ast.Name(id=name) if name.lower() in _WORDS:
                raise self._refuse(node, f"write {_WORDS[name.lower()]}, or `{name}` for a column")
        return Column(self._path(node), self.pointer(node))

    def _path(self, node: ast.expr) -> FieldPath:
        start, end = self._span(node)
        match node:
            case ast.Name():
                return (self.text[start:end].strip("`"),)
            case ast.Attribute():
                return (*self._path(node.value), self.text[end - len(node.attr) : end].strip("`"))
            case ast.Subscript(slice=ast.Constant(value=str() as key)):
                return (*self._path(node.value), key)
            case ast.Subscript() if type(index := Parser._operand(self, node.slice)) is int:
                return (*self._path(node.value), str(index))
        raise self._refuse(node)
