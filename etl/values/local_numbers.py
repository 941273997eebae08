"""Numbers as people write them: `1.234,5`, `1 234`, `(5.00)`, `5.00-`."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cache

import pyarrow as pa
import pyarrow.compute as pc

from etl.units import excerpt
from etl.values.arrays import has_any, made_of
from etl.values.convert import NUMBER
from etl.values.evidence import COMMA, NO_EVIDENCE, POINT, Evidence
from etl.values.pictures import pictures, translate

_SPACES = " '’\u00a0\u202f"
_NINES_BUT_ZERO = bytes.maketrans(b"12345678", b"9" * 8)  # No pattern tells these digits apart.
_MINUS = "−"
_OTHER = {POINT: COMMA, COMMA: POINT}
_THREE_DIGITS = r"^[-−(]?[1-9][0-9]{0,2}%s[0-9]{3}[-)]?$"
# No list of codes, address or version looks like 1,234,567.
_MILLIONS = r"^[-−(]?[1-9][0-9]?(?:[.,][0-9]{3}){2}[-)]?$"
_FULL_WIDTH = r"^[－-]?[０-９][０-９．，.,]*$"


@cache
def pattern(mark: str, numeric: bool = False) -> str:
    """The numbers with this decimal mark; with none, those that leave no doubt.

    `(5)` and `65-` count only in a column that is known to be `numeric`.
    """
    groups = _OTHER[mark] + _SPACES if mark else _SPACES.strip(" ")
    mark = mark or POINT
    grouped = rf"[1-9][0-9]{{0,2}}(?:[{groups}][0-9]{{3}})+"
    body = rf"(?:{grouped}|[0-9]+)(?:[{mark}][0-9]+)?"
    amount = body if numeric else rf"(?:{grouped}(?:[{mark}][0-9]+)?|[0-9]+[{mark}][0-9]+)"
    return rf"^(?:[-{_MINUS}]?{body}(?:[eE][-+]?[0-9]+)?|\({amount}\)|{amount}-)$"


def standardise(texts: pa.Array, mark: str, *, numeric: bool, strict: bool) -> pa.Array:
    """The column with its numbers in standard spelling. If `strict`, one with the other mark is spoiled."""
    if made_of(texts, b"0123456789"):
        return texts
    texts = _narrowed(texts)
    if numeric:
        fits = pc.match_substring_regex(texts, pattern(mark, numeric))
    else:  # A picture hides a leading zero, but that stays, and keeps the value from being a number.
        coded = pictures(texts)
        fits = pc.match_substring_regex(coded.dictionary, pattern(mark))
        if fits.false_count:
            fits = fits.take(coded.indices)
    bare = _without(texts, _OTHER[mark or POINT] + _SPACES)
    if mark == COMMA and has_any(bare, b","):
        bare = translate(bare, bytes.maketrans(b",", b"."))
    bare = _with_plain_signs(bare)
    if not fits.false_count:
        return bare
    if strict and mark == COMMA:
        texts = translate(texts, bytes.maketrans(b".", b","))
    return pc.if_else(fits, bare, texts)


def plain_evidence(texts: pa.Array, place: Callable[[int], str]) -> Evidence | None:
    """For numbers in standard spelling: that the point is decimal, if one of the first values shows it."""
    for row, text in enumerate(texts[:20].to_pylist()):
        if text and "." in text and not re.match(pattern(COMMA), text):
            return Evidence({POINT: f"{excerpt(text)} at {place(row)}"}, proven=True)
    return None


def as_integers(texts: pa.Array) -> pa.Array:
    """The column with each value like 1.234 or 1,234 as 1234."""
    texts = _narrowed(texts)
    twofold = pc.match_substring_regex(texts, _THREE_DIGITS % "[.,]")
    numbers = pc.and_(twofold, pc.match_substring_regex(texts, pattern(POINT)))
    return pc.if_else(numbers, _with_plain_signs(_without(texts, ".,")), texts)


def examine(texts: pa.Array, place: Callable[[int], str], *, semicolons: bool, numeric: bool) -> Evidence:
    """What the numbers among the texts show. Spreadsheets use `semicolons` where the comma is decimal."""
    coded = translate(_narrowed(texts), _NINES_BUT_ZERO).dictionary_encode()

    def matching(regex: str) -> pa.Array:
        return pc.match_substring_regex(coded.dictionary, regex).take(coded.indices)

    def example(among: pa.Array) -> str:
        if not among.true_count:
            return ""
        row = pc.index(among, True).as_py()
        return f"{excerpt(texts[row].as_py())} at {place(row)}"

    plain = pc.match_substring_regex(texts, f"^{NUMBER}$")
    with_point = pc.or_(plain, matching(pattern(POINT, numeric)))
    with_comma = matching(pattern(COMMA, numeric))
    numbers = pc.or_(with_point, with_comma)
    if not numbers.true_count:
        return NO_EVIDENCE
    only = {POINT: pc.and_not(with_point, with_comma), COMMA: pc.and_not(with_comma, with_point)}
    points, commas = pc.and_(numbers, matching(r"\.")), pc.and_(numbers, matching(","))

    # Outside a spreadsheet's file, `1,5` may be a list, but `1.234,5` is a number anywhere.
    proofs = pc.and_(only[POINT], pc.or_(points, matching(_MILLIONS)))
    if semicolons:
        proofs = pc.or_(proofs, pc.and_(only[COMMA], pc.or_(commas, matching(_MILLIONS))))
    else:
        proofs = pc.or_(proofs, pc.and_(only[COMMA], matching(f"[.{_SPACES}].*,")))

    # Digits in groups may be a code, such as 123 456 789.
    doubtful = pc.and_(numbers, matching(r"[, ]|\..*\."))
    if semicolons:
        doubtful = pc.or_(doubtful, points)
    doubt = example(pc.and_not(doubtful, proofs))
    needs = {mark: example(values) for mark, values in only.items() if values.true_count}
    if doubt:
        whose = ", whose point may be a thousands mark" if points.true_count and not needs else ""
        doubt += f"{whose}; try " + " or ".join(f"--decimal {mark}" for mark in needs or (COMMA, POINT))
    return Evidence(
        needs=needs,
        proven=bool(proofs.true_count),
        doubt=doubt,
        twofold=frozenset(mark for mark in _OTHER if matching(_THREE_DIGITS % f"[{mark}]").true_count),
        local=example(pc.and_not(numbers, pc.or_(plain, pc.match_substring_regex(texts, r"^-?0[0-9.]*$")))),
    )


def _without(texts: pa.Array, characters: str) -> pa.Array:
    for character in characters:
        if has_any(texts, character.encode()[-1:]):
            texts = pc.replace_substring(texts, character, "")
    return texts


def _with_plain_signs(texts: pa.Array) -> pa.Array:
    if has_any(texts, _MINUS.encode()[:1]):
        texts = pc.replace_substring(texts, _MINUS, "-")
    if not has_any(texts, b")-"):
        return texts
    negative = pc.ends_with(texts, "-")
    if has_any(texts, b")"):
        negative = pc.or_(negative, pc.ends_with(texts, ")"))
    if not negative.true_count:
        return texts
    return pc.if_else(negative, pc.binary_replace_slice(pc.ascii_trim(texts, "()-"), 0, 0, "-"), texts)


def _narrowed(texts: pa.Array) -> pa.Array:
    """With the full-width digits of East Asian keyboards as the usual ones."""
    if made_of(texts, bytes(range(0xEF))):
        return texts
    return pc.if_else(pc.match_substring_regex(texts, _FULL_WIDTH), pc.utf8_normalize(texts, "NFKC"), texts)
