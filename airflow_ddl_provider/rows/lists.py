"""Converts between Arrow's lists and their text, which is that of a PostgreSQL array: `{1,NULL,"a b"}`."""

from __future__ import annotations

from collections.abc import Callable

import pyarrow as pa
import pyarrow.compute as pc

_STRING = pa.large_string()
_NULL = pa.scalar(None, _STRING)
_ZERO = pa.array([0], pa.int64())
# No element holds a zero byte, so these can stand in for the escapes while the quotes are counted.
_ESCAPES = (("\\\\", "\0b", "\\"), ('\\"', "\0q", '"'))


def parse(texts: pa.Array, delimiter: str = ",") -> pa.Array:
    """Returns lists of text. A text that is not an array with one dimension and a lower bound of 1 becomes NULL."""
    element = rf'(?:"(?:[^"\\\x00]|\\["\\])*"|[^"\\{{}}{delimiter}\s\x00]+)'
    valid = pc.match_substring_regex(texts, rf"^\{{(?:{element}(?:{delimiter}{element})*)?\}}$").fill_null(False)
    filled = pc.and_(valid, pc.greater(pc.binary_length(texts), 2)).fill_null(False)
    bodies = _inner(pc.if_else(filled, texts, _NULL))
    escaped = pc.match_substring(bodies, "\\").true_count
    if escaped:
        for escape, stand_in, _ in _ESCAPES:
            bodies = pc.replace_substring(bodies, escape, stand_in)
    pieces = pc.split_pattern(bodies, delimiter)
    elements, offsets = pieces.flatten(), _offsets(pieces)
    if (quoted := pc.starts_with(elements, '"')).true_count:
        elements, offsets = _rejoined(elements, offsets, delimiter)
        quoted = pc.starts_with(elements, '"')
    if (nulls := pc.equal(elements, _text("NULL"))).true_count:
        elements = pc.if_else(nulls, _NULL, elements)
    if quoted.true_count:
        elements = pc.ascii_trim(elements, '"')
    if escaped:
        for _, stand_in, letter in _ESCAPES:
            elements = pc.replace_substring(elements, stand_in, letter)
    return pa.LargeListArray.from_arrays(offsets, elements, mask=pc.invert(valid))


def _rejoined(pieces: pa.Array, offsets: pa.Array, delimiter: str) -> tuple[pa.Array, pa.Array]:
    """Joins the pieces of elements that were split at a delimiter between quotes. Returns them with new offsets."""
    ends = pc.equal(pc.bit_wise_and(pc.cumulative_sum(pc.count_substring(pieces, '"')), 1), 0)
    if not ends.false_count:
        return pieces, offsets
    starts = pa.concat_arrays([_ZERO, pc.add(pc.indices_nonzero(ends).cast(pa.int64()), 1)])
    elements = pc.binary_join(pa.LargeListArray.from_arrays(starts, pieces), _text(delimiter))
    return elements, _sums(ends).take(offsets)


def to_text(lists: pa.Array) -> pa.Array:
    """Prints lists of text as PostgreSQL does."""
    return _between("{", pc.binary_join(mapped(lists, _quoted), _text(",")), "}")


def _quoted(elements: pa.Array) -> pa.Array:
    if (special := pc.match_substring_regex(elements, r'^$|^(?i:null)$|["\\{},\s\v]')).true_count:
        escaped = pc.replace_substring(pc.replace_substring(elements, "\\", "\\\\"), '"', '\\"')
        elements = pc.if_else(special, _between('"', escaped, '"'), elements)
    return elements.fill_null(_text("NULL"))


def of_vectors(texts: pa.Array) -> pa.Array:
    """Returns the texts of arrays for those of pgvector's vectors, such as `[1,2.5]`."""
    return _between("{", _inner(texts), "}")


def mapped(lists: pa.Array, convert: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """Returns the lists with their elements converted, by one call for all of them."""
    return with_elements(lists, convert(lists.flatten()))


def with_elements(lists: pa.Array, elements: pa.Array) -> pa.Array:
    """Returns lists of the same lengths that hold these elements."""
    return pa.LargeListArray.from_arrays(_offsets(lists), elements, mask=lists.is_null())


def without(lists: pa.Array, marked: pa.Array) -> pa.Array:
    """Returns the lists, with NULL for each that has one of the marked elements."""
    counts = pc.pairwise_diff(_sums(marked).take(_offsets(lists)))[1:]
    return pc.if_else(pc.greater(counts, 0), pa.scalar(None, lists.type), lists)


def _offsets(lists: pa.Array) -> pa.Array:
    return _sums(pc.list_value_length(lists))


def _sums(counts: pa.Array) -> pa.Array:
    """Returns the running totals, beginning with 0."""
    return pa.concat_arrays([_ZERO, pc.cumulative_sum(counts.cast(pa.int64()).fill_null(0))])


def _inner(texts: pa.Array) -> pa.Array:
    return pc.binary_replace_slice(pc.binary_replace_slice(texts, 0, 1, ""), -1, 2**40, "")


def _between(before: str, texts: pa.Array, after: str) -> pa.Array:
    return pc.binary_join_element_wise(_text(before), texts, _text(after), _text(""))


def _text(text: str) -> pa.Scalar:
    return pa.scalar(text, _STRING)
