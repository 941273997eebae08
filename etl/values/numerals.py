"""Columns of numbers that are written as text. Arrow casts them, and checks prove that nothing is lost."""

from __future__ import annotations

import pyarrow as pa
import pyarrow.compute as pc
import stringzilla as sz

from etl.values import render
from etl.values.arrays import all_match, bounds, has_any, made_of, payload
from etl.values.convert import NUMBER, SPECIAL
from etl.values.shape import SAFE_INTEGER

_PLAIN = b"0123456789-."
_SAFE_LENGTH = 15  # any number of so many digits survives a double
_MOST_DECIMALS = 23  # a double holds the powers of ten up to 10**22 exactly
_PADDED_EXPONENTS = (b"e00", b"e-00", b"e+00", b"E00", b"E-00", b"E+00")


def to_integers(texts: pa.Array) -> pa.Array | None:
    """The column as int64, or None if a value is anything but a plain integer that fits."""
    if not made_of(texts, b"0123456789-"):
        return None
    # Arrow's cast checks the rest of the syntax, but it takes `007` and `-0`.
    if _any_between(texts, "00", "0:") or (has_any(texts, b"-") and _any_between(texts, "-0", "-1")):
        return None
    return _cast(texts, pa.int64())


def to_floats(texts: pa.Array) -> pa.Array | None:
    """The nearest doubles, or None if a value is no number, or is a code such as `007` or `+49`."""
    if _has_leading_zero(texts) or not made_of(texts, _PLAIN + b"+eENaIfinty"):
        return None
    floats = _cast(texts, pa.float64())
    if floats is None or made_of(texts, _PLAIN):
        return floats
    # The cast also takes a plus sign, an exponent of any length, and more words than we do.
    doubtful = texts
    if not any(sz.contains(memoryview(payload(texts)), each) for each in _PADDED_EXPONENTS):
        odd = _is_extreme(floats)
        if has_any(texts, b"+"):
            odd = pc.or_(odd, pc.less(texts, "-"))
        doubtful = texts.filter(odd)
    return floats if all_match(doubtful, f"{NUMBER}|{SPECIAL}") else None


def to_decimals(texts: pa.Array, type: pa.DataType) -> pa.Array | None:
    """The column as decimals. The caller has seen that the type has room for its digits."""
    if _has_leading_zero(texts) or not (made_of(texts, _PLAIN) or all_match(texts, NUMBER)):
        return None
    return _cast(texts, type)


def have_scale(texts: pa.Array, type: pa.DataType) -> bool:
    """Whether plain numbers all have just the type's decimals, and no more than its digits."""
    shortest, longest = bounds(pc.binary_length(texts))
    if shortest <= type.scale or longest > type.precision + 1 or not made_of(texts, _PLAIN):
        return False
    points = pc.equal(_bytes_from_end(texts, type.scale + 1), pa.scalar(ord("."), pa.uint8()))
    return not pc.and_not(texts.is_valid(), points).true_count


def survive_doubles(texts: pa.Array, floats: pa.Array) -> bool:
    """Whether each double, written in its shortest form, gives back the number that it was read from."""
    risky = pc.greater(pc.binary_length(texts), _SAFE_LENGTH)
    if has_any(texts, b"eE"):
        risky = pc.or_(risky, _is_extreme(floats))
    if not risky.true_count:
        return True
    risky = pc.and_not(risky, _is_surely_shortest(texts, floats))
    if not risky.true_count:
        return True
    texts, floats = texts.filter(risky), floats.filter(risky)
    # An integer this large may be an id, whose neighbours would not survive.
    large = texts.filter(pc.greater(pc.abs(floats), float(SAFE_INTEGER)))
    if pc.ascii_is_decimal(pc.ascii_ltrim(large, "-")).true_count:
        return False
    shortest = render.text(floats)
    unlike = pc.and_not(pc.not_equal(texts, shortest), pc.is_in(texts, pa.array(["nan", "inf", "-inf"])))
    return bool(_significant(texts.filter(unlike)).equals(_significant(shortest.filter(unlike))))


def _is_surely_shortest(texts: pa.Array, floats: pa.Array) -> pa.Array:
    """Where arithmetic shows the text to be its double's shortest form, which is far quicker than printing.

    All is measured in units of the text's last decimal place but one. The text is the shortest form if no
    whole number of such units rounds to the double, and its last digit is the one nearest to the double.
    """
    zero, one, most = pa.array([0, 1, _MOST_DECIMALS], pa.int32())
    units = pa.array([10.0 ** (count - 1) for count in range(_MOST_DECIMALS + 1)])
    point = pc.find_substring(texts, ".")
    decimals = pc.subtract(pc.binary_length(texts), pc.add(point, one))
    usable = pc.and_(pc.greater(decimals, zero), pc.less_equal(decimals, most))
    usable = pc.and_(usable, pc.greater_equal(point, zero))
    if has_any(texts, b"eE"):
        usable = pc.and_not(usable, _has_exponent(texts))
    unit = units.take(pc.min_element_wise(decimals, most))

    # A double is its mantissa times the gap to the next one.
    bits = floats.view(pa.int64())
    mantissa = pc.bit_wise_or(pc.bit_wise_and(bits, 2**52 - 1), 2**52)
    gap = pc.multiply(pc.multiply(pc.bit_wise_and(bits, 0x7FF << 52).view(pa.float64()), 2.0**-52), unit)
    # Integers wrap round, so this product is exactly the distance to the nearest whole unit, times 2**64.
    scaled_gap = pc.multiply(gap, 2.0**63).cast(pa.int64(), safe=False)
    wrapped = pc.multiply(mantissa, pc.add(scaled_gap, scaled_gap))
    tenths = pc.multiply(wrapped.cast(pa.float64(), safe=False), 10 * 2.0**-64)

    none_shorter = pc.greater(pc.abs(tenths), pc.multiply(gap, 5.000001))
    error = pc.abs(pc.subtract(_last_digits(texts), tenths))
    nearest = pc.or_(pc.less(error, 0.499999), pc.less(pc.abs(pc.subtract(error, 10.0)), 0.499999))
    # Where doubles lie closer together than the last digit's steps, there is nothing to prove.
    return pc.and_(usable, pc.or_(pc.less(gap, 0.099999), pc.and_(none_shorter, nearest)))


def _last_digits(texts: pa.Array) -> pa.Array:
    """Each text's last digit as a double; any value for a null."""
    return pc.subtract(_bytes_from_end(texts, 1).cast(pa.float64()), float(ord("0")))


def _bytes_from_end(texts: pa.Array, distance: int) -> pa.Array:
    """Any value where a text is null or shorter. The longest must reach that far."""
    _, offsets, data = texts.buffers()
    ends = pa.Array.from_buffers(pa.int32(), len(texts), [None, offsets], offset=texts.offset + 1)
    positions = pc.subtract(ends, pa.scalar(distance, pa.int32()))
    if positions[0].as_py() < 0:
        positions = pc.max_element_wise(positions, pa.scalar(0, pa.int32()))
    return pa.Array.from_buffers(pa.uint8(), data.size, [None, data]).take(positions)


def _has_exponent(texts: pa.Array) -> pa.Array:
    tails = pc.binary_slice(texts.view(pa.binary()), -len("e-9999"))
    found = pc.find_substring(tails, "e")
    if has_any(texts, b"E"):
        found = pc.max_element_wise(found, pc.find_substring(tails, "E"))
    return pc.greater_equal(found, pa.scalar(0, pa.int32()))


def _significant(texts: pa.Array) -> pa.Array:
    """The digits of numbers with no sign, point, exponent or outer zeros."""
    mantissas = pc.list_element(pc.split_pattern(pc.ascii_lower(texts), "e"), 0)
    return pc.ascii_trim(pc.replace_substring(mantissas, ".", ""), "-0")


def _is_extreme(floats: pa.Array) -> pa.Array:
    """Where a double is not finite, or may have lost digits at either end of its range."""
    size = pc.abs(floats)
    return pc.invert(pc.and_(pc.greater(size, 1e-300), pc.less(size, 1e300)))


def _has_leading_zero(texts: pa.Array) -> bool:
    return _any_between(texts, "00", "0:") or (has_any(texts, b"-") and _any_between(texts, "-00", "-0:"))


def _any_between(texts: pa.Array, low: str, high: str) -> bool:
    below = pc.less(texts, high)
    return bool(below.true_count and pc.and_(below, pc.greater_equal(texts, low)).true_count)


def _cast(texts: pa.Array, type: pa.DataType) -> pa.Array | None:
    try:
        return texts.cast(type)
    except pa.ArrowInvalid:
        return None
