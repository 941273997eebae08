"""--where, with one meaning for rows and for the ranges that statistics give.

Nulls behave as None does in Python, except that ordering one is false rather than an error.
JSON has only text for times, so two texts that are both ISO dates or times are compared as times.
"""

from __future__ import annotations

import operator
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import date, datetime, time, tzinfo
from decimal import Decimal
from functools import lru_cache, partial
from typing import Any, Self
from uuid import UUID

import pyarrow as pa
import pyarrow.compute as pc

from etl.core.batch import Batch
from etl.core.log import Log
from etl.core.step import Needs, Step
from etl.errors import UsageError
from etl.steps.where_syntax import Column, Node, Test, parse, tests
from etl.units import excerpt
from etl.values import paths
from etl.values.columns import values_of
from etl.values.convert import DATE, NUMBER, nanoseconds, parse_moment
from etl.values.names import type_name
from etl.values.scalars import IMMUTABLE, ConversionError, NanoDatetime, plain
from etl.values.shape import of_type
from etl.values.sniff import sniff
from etl.values.to_arrow import build

Ranges = Mapping[str, tuple[Any, Any, bool]]  # the least and greatest value, and whether any is null
_PYTHON = {"==": operator.eq, "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_KERNELS = {"==": "equal", "<": "less", "<=": "less_equal", ">": "greater", ">=": "greater_equal"}
_SAMPLES = {
    "numbers": 0,
    "booleans": False,
    "text": "",
    "dates": date(2000, 1, 1),
    "timestamps": datetime(2000, 1, 1),
    "zoned timestamps": datetime.fromisoformat("2000-01-01T00:00Z"),
    "times": time(),
    "UUIDs": UUID(int=0),
}


class Where(Step):
    """Keeps the rows for which a condition holds."""

    takes_columns = True

    def __init__(self, text: str, zone: tzinfo, tree: Node | None = None, option: str = "--where") -> None:
        self.text = text
        self._zone = zone  # of a time that is written without one
        self.tree = tree or parse(text, option)
        self._option = option
        operands = (each for test in tests(self.tree) for each in (test.column, test.operand))
        self.columns = [each for each in operands if isinstance(each, Column)]

    def in_zone(self, zone: tzinfo) -> Self:
        return type(self)(self.text, zone)

    def needs(self, later: Needs) -> Needs:
        return later.plus({column.path: "--where" for column in self.columns})

    def schema(self, given: pa.Schema) -> pa.Schema:
        self._check(given)
        return given

    def apply(self, batch: Batch, log: Log) -> Iterable[Batch]:
        good, mask = batch.attempt(self.mask, log)
        log.counts.dropped += mask.false_count
        return [good.filter(mask)]

    def check_names(self, schema: pa.Schema) -> None:
        for column in self.columns:
            self._type(schema, column)

    def _check(self, schema: pa.Schema) -> None:
        """Refuse unknown names, and comparisons that could never hold."""
        for test in tests(self.tree):
            type = self._type(schema, test.column)
            others = test.operand if test.operator == "in" else [test.operand]
            if isinstance(test.operand, Column):
                others = [_SAMPLES.get(of_type(self._type(schema, test.operand)).kind)]
            if pa.types.is_null(type) or test.operator in ("null", "true"):
                continue
            if test.operator == "contains" and pa.types.is_list(type):
                type = type.value_type
            elif test.operator == "contains" and not pa.types.is_string(type):
                raise self._misuse(test.column, type, "is neither text nor a list")
            for other in others:
                if other is not None and not pa.types.is_null(type) and not self._comparable(type, other):
                    raise self._misuse(test.column, type, f"cannot be compared with {excerpt(other)}")

    def _comparable(self, type: pa.DataType, other: Any) -> bool:
        try:
            self._holds("<", _SAMPLES[of_type(type).kind], other)
        except (ConversionError, KeyError):
            return False
        return True

    @staticmethod
    def _type(schema: pa.Schema, column: Column) -> pa.DataType:
        try:
            return paths.resolve(schema, column.path, "--where")[1]
        except UsageError as error:
            raise UsageError(
                error.problem, place="--where", cure=f"{column.pointer}\n  {error.cure}".rstrip()
            ) from None

    def _misuse(self, column: Column, type: pa.DataType, problem: str) -> UsageError:
        name = ".".join(column.path)
        cure = f"{column.pointer}\n  See `etl inspect` and --type. Dates go in quotes."
        return UsageError(f"{name!r} is {type_name(type)}, and {problem}", place=self._option, cure=cure)

    def _holds(self, symbol: str, value: Any, other: Any) -> bool:
        """The meaning of one test for one value."""
        if value.__class__ not in IMMUTABLE:
            value = plain(value)
        if symbol in ("null", "true"):
            return value is None if symbol == "null" else bool(value)
        if symbol == "in":
            return any(self._holds("==", value, each) for each in other)
        if value is None or other is None:
            return symbol == "==" and value is other
        if symbol == "contains":
            if isinstance(value, list):
                return any(self._holds("==", each, other) for each in value)
            return isinstance(value, str | dict) and isinstance(other, str) and other in value
        if isinstance(value, str) and (moment := _moment(other)) and (own := _moment(value)):
            value, other = own, moment
        try:
            alike = value.__class__ is other.__class__ and not isinstance(value, datetime)
            left, right = (value, other) if alike else self._align(value, plain(other))
            if isinstance(left, NanoDatetime) or isinstance(right, NanoDatetime):
                left, right = nanoseconds(left), nanoseconds(right)
            return bool(_PYTHON[symbol](left, right))
        except (TypeError, ValueError, ArithmeticError):
            if symbol == "==":
                return False
            raise ConversionError(f"--where cannot compare {excerpt(value)} with {excerpt(other)}") from None

    def _align(self, value: Any, other: Any) -> tuple[Any, Any]:
        """Two values as one kind: text is read as the date or number that it stands beside."""
        if isinstance(other, str):
            kind: Any = date if isinstance(value, date) else type(value)
            other = _read(other, kind)
        if isinstance(value, date) and isinstance(other, date):
            value, other = (
                each if isinstance(each, datetime) else datetime.combine(each, time())
                for each in (value, other)
            )
            if (value.tzinfo is None) != (other.tzinfo is None):
                return self._zoned(value), self._zoned(other)
        if isinstance(value, Decimal) or isinstance(other, Decimal):
            value, other = (
                Decimal(repr(each)) if isinstance(each, float) else each for each in (value, other)
            )
        return value, other

    def _zoned(self, moment: datetime) -> datetime:
        zoned = moment.replace(tzinfo=moment.tzinfo or self._zone)
        return NanoDatetime.of(zoned, getattr(moment, "nanosecond", 0))

    def mask(self, batch: Batch, node: Node | None = None) -> pa.Array:
        """True or false for each row. Raises ConversionError if a value cannot be compared."""
        node = node or self.tree
        if isinstance(node, Test):
            return self._test(batch, node)
        mask = self.mask(batch, node.terms[0])
        if node.operator == "not":
            return pc.invert(mask)
        for term in node.terms[1:]:
            try:
                mask = pc.call_function(node.operator, [mask, self.mask(batch, term)])
            except ConversionError:  # As in Python, a term does not apply to rows that are decided already.
                undecided = mask if node.operator == "and" else pc.invert(mask)
                mask = pc.replace_with_mask(mask, undecided, self.mask(batch.filter(undecided), term))
        return mask

    def _test(self, batch: Batch, test: Test) -> pa.Array:
        column = batch.column(test.column.path, "--where")
        other = batch.column(test.operand.path, "--where") if isinstance(test.operand, Column) else None
        if not isinstance(column, list) and not isinstance(other, list):
            with suppress(pa.ArrowNotImplementedError, pa.ArrowTypeError, ValueError, TypeError, KeyError):
                return self._by_kernel(test, column, other).fill_null(False)
        # No kernel is exact for this, as in comparing integers with 2.5.
        others = [test.operand] * len(column) if other is None else values_of(other)
        results = map(partial(self._holds, test.operator), values_of(column), others)
        return pa.array(results, pa.bool_())

    def _by_kernel(self, test: Test, column: pa.Array, other: pa.Array | None) -> pa.Array:
        if test.operator == "null":
            return column.is_null()
        if test.operator == "true" and pa.types.is_boolean(column.type):
            return column
        if test.operator == "contains":
            return pc.match_substring(column, test.operand)
        if pa.types.is_string(column.type) and (other is not None or _moments(test)):
            column, other = _as_times(column), None if other is None else _as_times(other)
        if test.operator == "in" and not pa.types.is_floating(column.type):  # is_in tells 0.0 from -0.0
            return pc.is_in(column, self._literals(test.operand, column.type))
        if other is None:
            return pc.call_function(
                _KERNELS[test.operator], [column, self._literals([test.operand], column.type)[0]]
            )
        if other.type != column.type or (test.operator == "==" and column.null_count and other.null_count):
            raise TypeError
        return pc.call_function(_KERNELS[test.operator], [column, other])

    def _literals(self, values: Any, type: pa.DataType) -> pa.Array:
        sample = _SAMPLES[of_type(type).kind]
        if sample == "" and not all(isinstance(each, str | None) for each in values):
            raise TypeError
        aligned = [each if each is None or sample == "" else self._align(sample, each)[1] for each in values]
        if pa.types.is_date(type):
            aligned = [
                each.date() if isinstance(each, datetime) and each.timetz() == time() else each
                for each in aligned
            ]
        return build(aligned, type)

    def may_match(self, ranges: Ranges) -> bool:
        return self._outcomes(self.tree, ranges)[0]

    def _outcomes(self, node: Node, ranges: Ranges) -> tuple[bool, bool]:
        """Whether rows within the ranges can make `node` true, and whether they can make it false."""
        if not isinstance(node, Test):
            true, false = zip(*(self._outcomes(term, ranges) for term in node.terms), strict=True)
            return {
                "and": (all(true), any(false)),
                "or": (any(true), all(false)),
                "not": (false[0], true[0]),
            }[node.operator]
        if (known := ranges.get(".".join(node.column.path))) is None or isinstance(node.operand, Column):
            return True, True
        low, high, nulls = known
        if isinstance(low, str) and low != high and any(_near(each, low, high) for each in _moments(node)):
            return True, True
        try:
            results = {
                self._holds(node.operator, each, node.operand) for each in (low, high, *[None] * nulls)
            }
            if low != high and node.operator in ("==", "in"):
                values = node.operand if node.operator == "in" else [node.operand]
                results |= {
                    False,
                    any(self._holds("<=", low, each) and self._holds(">=", high, each) for each in values),
                }
            elif low != high and node.operator in ("contains", "true"):
                return True, True
        except ConversionError:
            return True, True
        return True in results, False in results


def _moment(value: Any) -> datetime | None:
    """The time that a text spells, if it does."""
    if isinstance(value, str) and value[4:5] == "-":
        try:
            moment: datetime = _read(value, date)
        except ValueError:
            return None
        return moment
    return None


def _moments(test: Test) -> list[datetime]:
    return list(filter(None, map(_moment, test.operand if test.operator == "in" else [test.operand])))


def _as_times(column: pa.Array) -> pa.Array:
    """Raises TypeError if only some of its texts are times, or they are of several kinds."""
    if not pa.types.is_string(column.type) or not pc.match_substring_regex(column, f"^{DATE}").true_count:
        return column
    if (times := sniff(column, measure=False)[1]) is None:
        raise TypeError
    return times


def _near(moment: datetime, low: str, high: str) -> bool:
    """Whether offsets could put a text between these on the other side of `moment` than it sorts."""
    first, last = (min(max(moment.toordinal() + days, 1), date.max.toordinal()) for days in (-2, 2))
    return str(date.fromordinal(first)) <= high and low[:10] <= str(date.fromordinal(last))


@lru_cache(maxsize=1024)
def _read(text: str, kind: type) -> Any:
    readers: dict[type, Any] = {date: parse_moment, time: time.fromisoformat, UUID: UUID, float: float}
    if kind in (int, Decimal):
        return Decimal(text) if re.fullmatch(NUMBER, text) else text  # '007' is not 7
    return readers[kind](text) if kind in readers else text
