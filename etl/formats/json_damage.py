"""Arrow checks the JSON values that it skips, but for three kinds of damage. This looks for those."""

from __future__ import annotations

import stringzilla as sz

from etl.values.arrays import has_match

_OUTLINE = bytes.maketrans(b",[]}\t\r\n123456789", b"::::   000000000")
_LONG_NUMBER = b"0" * 20  # past 64 bits, where a leading zero goes unnoticed
# Keys are not unescaped. One may also hold half of a surrogate pair.
_BAD_ESCAPE = r'\\(?:[^"\\/bfnrtu]|u[0-9a-fA-F]{0,3}[^0-9a-fA-F]|u[dD][89a-fA-F](?:[^"\\]|\\.)*"\s*:)'


def may_hide_damage(data: bytes) -> bool:
    """Text within strings can mislead, but only into a yes."""
    outline = sz.translate(data, _OUTLINE)
    return (
        _may_misspell_null(outline)
        or sz.contains(outline, _LONG_NUMBER)
        or (b"\\" in data and has_match(data, _BAD_ESCAPE))
    )


def _may_misspell_null(outline: bytes) -> bool:
    """Any word that starts with `n` passes for null."""
    return sz.contains(outline, b":  ") or any(
        sz.count(outline, before + b"n") != sz.count(outline, before + b"null:", allowoverlap=True)
        for before in (b":", b": ")
    )
