"""What a column has been seen to hold, and the type that keeps all of it.

Shapes merge in any order to the same type, which is why a result depends neither on where chunks
are cut nor on how many workers read them.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import field, replace

import pyarrow as pa

from etl.errors import DataError
from etl.values.evidence import NO_EVIDENCE, Evidence
from etl.values.frozen import frozen

MAX_COLUMNS = 10_000
MAX_OBJECT_KEYS = 500  # past this an object is a map with open-ended keys, and is kept as JSON text
MAX_OBJECT_COLUMNS = 5_000  # the same, for keys that are open-ended on several levels
MAX_DEPTH = 24  # Parquet readers stop at 100 schema levels, and a list takes two
MAX_DIGITS = 38  # the widest decimal that DuckDB, Polars and Spark read
SAFE_INTEGER = 2**53

_NARROW = "Pick some with --select, keep a nested one as JSON with --type COLUMN=text, or write JSONL."
_TYPES = {
    "null": pa.null(),
    "booleans": pa.bool_(),
    "bytes": pa.binary(),
    "dates": pa.date32(),
    "UUIDs": pa.uuid(),
}


@frozen
class Shape:
    kind: str  # in the plural, as notices say it
    digits: int = 0  # numbers: the most digits before the point
    scale: int = 0  # numbers: the most digits after it
    int64: bool = False  # numbers: all are integers that fit
    double: bool = False  # numbers: all survive a double
    special: bool = False  # numbers: NaN or an infinity is among them
    only_nan: bool = False
    unmeasured: bool = False  # numbers: `digits` and `scale` leave out floats, whose digits are slow to count
    nanos: bool = False  # times: some need nanoseconds
    distant: bool = False  # times: some lie outside the years that nanoseconds reach
    bare_nulls: bool = False  # rows: a file that quotes every other field has an unquoted empty one
    evidence: Evidence = NO_EVIDENCE  # numbers and dates that are written as text: of their notation
    fields: Mapping[str, Shape] = field(default_factory=dict)
    item: Shape | None = None
    declared: pa.DataType | None = None
    why: str = ""  # text: the first value that ruled out another type
    suspect: bool = False  # text: it looks as if another type was meant, so `why` deserves a notice

    @property
    def undecided(self) -> bool:
        """Whether the column is text only until a value shows what it is."""
        return self.kind == "blanks" or self.evidence.undecided


NULL = Shape("null")
TEXT = Shape("text")
BLANKS = Shape("blanks")  # only `""`, in a file that has no other way to write null
# Only NaN. It is a number among numbers, and a missing value among any others.
NANS = Shape("numbers", digits=1, double=True, special=True, only_nan=True)
EMPTY_RECORD = Shape("objects")


def mixed(why: str) -> Shape:
    return Shape("mixed", why=why, suspect=True)


MAP = mixed(f"it is an object with more than {MAX_OBJECT_KEYS} distinct keys")


def merge(a: Shape, b: Shape) -> Shape:
    if b.kind == "null" or a.kind == "mixed":
        return a
    if a.declared is not None and a.declared == b.declared:
        return a if b.evidence is NO_EVIDENCE else replace(a, evidence=a.evidence.merge(b.evidence))
    if a.kind in ("null", "blanks") or b.kind == "mixed":
        return b
    if b.kind == "blanks":
        return a
    if a.only_nan and b.only_nan:
        return a
    if a.kind != b.kind and (a.only_nan or b.only_nan):
        return b if a.only_nan else a
    if a.kind != b.kind or a.kind == "other values":
        kinds = " and ".join(
            str(each.declared) if each.kind == "other values" else each.kind for each in (a, b)
        )
        whys = (each.why for each in (a, b) if each.why and each.kind == "text")
        return mixed(next(whys, f"it holds both {kinds}"))
    if a.kind == "text":
        return replace(b if b.suspect and not a.suspect else a, declared=None)
    if a.kind == "objects":
        return bounded(_merge_fields(a, b))
    return Shape(
        a.kind,
        digits=max(a.digits, b.digits),
        scale=max(a.scale, b.scale),
        int64=a.int64 and b.int64,
        double=a.double and b.double,
        special=a.special or b.special,
        unmeasured=a.unmeasured or b.unmeasured,
        evidence=a.evidence.merge(b.evidence),
        why=a.why or b.why,
        nanos=a.nanos or b.nanos,
        distant=a.distant or b.distant,
        item=merge(a.item, b.item) if a.item and b.item else None,
    )


def parts(shape: Shape) -> Iterator[Shape]:
    """A shape, and all that are nested in it."""
    yield shape
    for inner in [shape.item] if shape.item else shape.fields.values():
        yield from parts(inner)


def is_mixed(shape: Shape) -> bool:
    """Whether a column, or any field in it, is text because its values are of several kinds."""
    return any(part.kind == "mixed" for part in parts(shape))


def needs_measuring(shape: Shape) -> bool:
    """Whether a type depends on digits that were not counted: floats have met numbers that no float holds."""
    return any(part.unmeasured and not part.double for part in parts(shape))


def bounded(nested: Shape) -> Shape:
    """An object's shape, unless its keys are data rather than names."""
    if len(nested.fields) > MAX_OBJECT_KEYS:
        return MAP
    if _width(nested) > MAX_OBJECT_COLUMNS:
        return mixed(f"it is an object with more than {MAX_OBJECT_COLUMNS:,} distinct nested keys")
    return nested


def _merge_fields(a: Shape, b: Shape) -> Shape:
    fields = dict(a.fields)
    for name, shape in b.fields.items():
        fields[name] = merge(fields[name], shape) if name in fields else shape
    return Shape("objects", fields=fields, bare_nulls=a.bare_nulls or b.bare_nulls)


def merge_records(a: Shape, b: Shape) -> Shape:
    """Merge the shapes of whole rows, matching columns by name."""
    merged = _merge_fields(a, b)
    check_width(_width(merged))
    return merged


def check_width(columns: int, place: str = "", cure: str = _NARROW) -> None:
    if columns > MAX_COLUMNS:
        raise DataError(
            f"the rows have more than {MAX_COLUMNS:,} distinct columns, nested ones included",
            place=place,
            cure=cure,
        )


def _width(shape: Shape) -> int:
    return _width(shape.item) if shape.item else sum(map(_width, shape.fields.values())) or 1


def arrow_type(shape: Shape) -> pa.DataType:
    if shape.declared is not None:
        return shape.declared
    if shape.undecided:
        return pa.string()
    if shape.evidence.has_fractions:
        shape = replace(shape, int64=False, scale=max(shape.scale, 3))
    unit = "ns" if shape.nanos else "us"
    match shape.kind:
        case "numbers" if shape.int64:
            return pa.int64()
        case "numbers" if shape.double:
            return pa.float64()
        case "numbers" if not shape.special and shape.digits + shape.scale <= MAX_DIGITS:
            return pa.decimal128(MAX_DIGITS, shape.scale)
        case "timestamps" | "zoned timestamps" if not (shape.nanos and shape.distant):
            return pa.timestamp(unit, "UTC" if shape.kind == "zoned timestamps" else None)
        case "times":
            return pa.time64(unit)
        case "durations":
            return pa.duration(unit)
        case "lists" if shape.item:
            return pa.list_(arrow_type(shape.item))
        case "objects" if shape.fields:  # Parquet has no empty group
            return pa.struct(arrow_schema(shape))
    return _TYPES.get(shape.kind, pa.string())


def arrow_schema(record: Shape) -> pa.Schema:
    return pa.schema([(name, arrow_type(shape)) for name, shape in record.fields.items()])


def of_type(type: pa.DataType) -> Shape:
    """The shape of a declared type: it stays as declared until it meets a different one."""
    return NULL if pa.types.is_null(type) else replace(_family(type), declared=type)


def wider(type: pa.DataType, shape: Shape, *, spelled: bool) -> pa.DataType:
    """A type for both a dataset's column and new values, which are text if `spelled`."""
    old = of_type(type)
    if shape.evidence.undecided and old.kind != "null":  # Reading it as the old type names the cure.
        return type
    # The input has only text for these, and it is read as the dataset's type.
    if spelled:
        as_text = old.kind in ("bytes", "UUIDs", "durations", "lists", "objects", "other values")
    else:
        as_text = old.kind not in ("null", "numbers", "booleans") and not type.num_fields
    if shape.declared is None and (
        (as_text and shape.kind == "text") or (shape.kind, old.kind) == ("dates", "timestamps")
    ):
        return type
    return arrow_type(merge(old, shape))


def of_schema(schema: pa.Schema | pa.StructType) -> Shape:
    return Shape("objects", fields={each.name: of_type(each.type) for each in schema})


def _family(type: pa.DataType) -> Shape:
    types = pa.types
    if types.is_integer(type):
        # Whether 64-bit integers survive a double is checked value by value, when they are cast.
        return Shape("numbers", digits=20, int64=type != pa.uint64(), double=type != pa.uint64())
    if types.is_floating(type):
        return Shape("numbers", digits=309, double=True, special=True)
    if types.is_decimal(type):
        digits = type.precision - type.scale
        # Our own decimals declare all 38 digits, which must not keep them from meeting a larger scale.
        digits = min(digits, 20) if type.precision == MAX_DIGITS else digits
        return Shape("numbers", scale=max(type.scale, 0), digits=digits)
    if types.is_timestamp(type):
        return Shape("zoned timestamps" if type.tz else "timestamps", nanos=type.unit == "ns")
    if types.is_time(type) or types.is_duration(type):
        return Shape("times" if types.is_time(type) else "durations", nanos=type.unit == "ns")
    if types.is_struct(type):
        return of_schema(type)
    if types.is_list(type) or types.is_fixed_size_list(type):
        return Shape("lists", item=of_type(type.value_type))
    if types.is_fixed_size_binary(type):
        return Shape("bytes")
    if types.is_string(type):
        return TEXT
    return Shape(next((kind for kind, known in _TYPES.items() if known == type), "other values"))


def explain(record: Shape, prefix: str = "", *, fully: bool = False) -> Iterator[str]:
    """A notice for each column that is text against its looks, or typed from a local spelling."""
    for name, shape in record.fields.items():
        while shape.item:
            shape = shape.item
        if shape.declared is not None:
            continue
        if shape.kind in ("text", "mixed"):
            why = shape.why if shape.suspect or fully else ""
        elif shape.evidence.undecided:
            why = f"of {shape.evidence.why_undecided()}"
        else:
            untyped = shape.kind not in ("objects", "blanks") and arrow_type(shape) == pa.string()
            why = f"no Parquet type holds all of its {shape.kind} exactly" if untyped else ""
        if why:
            yield f"column {prefix + name!r} is text because {why}"
        elif shape.evidence.local and arrow_type(shape) != pa.string():
            yield f"column {name!r} is read as {shape.kind}{shape.evidence.how_read()}"
        yield from explain(shape, f"{prefix}{name}.")


def notations(record: Shape) -> dict[str, str]:
    """The decimal mark or date order of each column that has shown one."""
    return {name: shape.evidence.notation for name, shape in record.fields.items() if shape.evidence.notation}
