"""A text's picture is the text with each digit as `9`. A column of dates has few, however long it is.

So Python can judge each picture once, where a pattern would have to be tried on every value.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import pyarrow as pa
import pyarrow.compute as pc
import stringzilla as sz

from etl.values.arrays import int32, longest_bytes, payload

Rewrite = Callable[[pa.Array], pa.Array]
_NINES = bytes.maketrans(b"012345678", b"9" * 9)


def translate(texts: pa.Array, table: bytes) -> pa.Array:
    """The texts with each byte replaced, as by `bytes.translate`."""
    if texts.offset or payload(texts).size != texts.buffers()[2].size:
        texts = pa.concat_arrays([texts])  # a copy, without the rest of what it was cut from
    validity, offsets, data = texts.buffers()
    translated = pa.py_buffer(sz.translate(memoryview(data), table))
    return pa.Array.from_buffers(texts.type, len(texts), [validity, offsets, translated])


def pictures(texts: pa.Array) -> pa.DictionaryArray:
    """Each value's picture, with the distinct ones as the dictionary."""
    nines = translate(texts, _NINES)
    if len(nines) and not nines.null_count and _is_one_text(nines):  # This is far quicker than hashing.
        return pa.DictionaryArray.from_arrays(pa.repeat(int32(0), len(nines)), nines[:1])
    return nines.dictionary_encode()


def _is_one_text(texts: pa.Array) -> bool:
    data, width = payload(texts), payload(texts[:1]).size
    is_periodic = data.size == width * len(texts) and data[width:].equals(data[: data.size - width])
    return bool(is_periodic and longest_bytes(texts) == width)


def picture_of(text: str) -> bytes:
    return text.encode().translate(_NINES)


def by_picture(texts: pa.Array, rewriter: Callable[[bytes], Rewrite | None]) -> pa.Array:
    """Rewrite the values of each picture together. `rewriter` says how, or gives None to keep them."""
    coded = pictures(texts)
    rewrites = [rewriter(picture) for picture in coded.dictionary.view(pa.binary()).to_pylist()]
    if not any(rewrites):
        return texts
    if len(rewrites) == 1 and rewrites[0] and not texts.null_count:
        return rewrites[0](texts)
    # Both of these have the pictures in the dictionary's order. The nulls are sorted to the end.
    order = pc.sort_indices(coded.indices).view(pa.int64())
    sizes = pc.value_counts(coded.indices.drop_null()).field("counts").to_pylist()
    rest, parts = texts.take(order), []
    for rewrite, size in zip(rewrites, sizes, strict=True):
        parts.append(rewrite(rest[:size]) if rewrite else rest[:size])
        rest = rest[size:]
    return pa.concat_arrays([*parts, rest]).take(pc.inverse_permutation(order))


def of_one_width(places: Sequence[bytes]) -> pa.Array:
    """Texts that are equally long, from the bytes that they all have in each place."""
    width, rows = len(places), len(places[0])
    data = bytearray(width * rows)
    for at, place in enumerate(places):
        data[at::width] = place
    return pa.Array.from_buffers(pa.binary(width), rows, [None, pa.py_buffer(data)]).cast(
        pa.string(), safe=False
    )
