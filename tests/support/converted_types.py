"""What the oracle expects in a copy whose column is not the source's text: a list, a decimal, or a geometry's bytes."""

import re
from decimal import Context, Decimal

from tests.support.postgres import PARSERS

KINDS = {"int": "integer", "long": "integer", "string": "text", "binary": "bytes"}
_ELEMENT = r'"((?:[^"\\]|\\.)*)"|([^{}]+)'
_GEOMETRY = re.compile(r"(\w+\.)?geo(metry|graphy)(\(.*\))?")
_VECTOR = re.compile(r"(\w+\.)?(vector|halfvec)(\(\d+\))?")


def kind_of(iceberg_type):
    family = re.match(r"\w+", iceberg_type)[0]
    return KINDS.get(family, family)


def conversion(source, held, stored):
    """Returns the function from a source column's cells to the values of the copy's column, if it is such a column."""
    if held.kind == "list" and (source.type.endswith("[]") or _VECTOR.fullmatch(source.type)):
        type_, element = source.type.removesuffix("[]"), held.type[len("list<") : -1]
        convert = _scalar(type_, element, kind_of(element)) or (
            lambda text: stored(PARSERS.get(kind_of(element), str)(text), kind_of(element))
        )
        delimiter = ";" if type_ == "box" else ":" if _GEOMETRY.fullmatch(type_) else ","
        return lambda cell: tuple(text if text is None else convert(text) for text in _elements(cell, delimiter))
    return _scalar(source.type, held.type, held.kind)


def _scalar(source_type, held_type, kind):
    if kind == "bytes" and _GEOMETRY.fullmatch(source_type):
        # PostGIS gives hex digits, and MySQL the bytes themselves.
        return lambda cell: bytes.fromhex(cell) if isinstance(cell, str) else cell
    if source_type == "money" and (money := re.fullmatch(r"decimal\(19, (\d+)\)", held_type)):
        return lambda text: f"{Decimal(re.sub('[$,.]', '', text) + 'e-' + money[1]):f}"
    any_size = re.fullmatch(r"(?i)numeric|u?hugeint|(\w+\.)?decfloat.*|decimal\(\d+\)", source_type)
    if any_size and (decimal := re.fullmatch(r"decimal\(38, (9|20)\)", held_type)):
        return lambda text: _padded(text, int(decimal[1]))
    return None


def _padded(text, scale):
    """Returns a number with this many fraction digits. One that has more stays as it is, and so equals no copy."""
    number = Decimal(text)
    padded = number.quantize(Decimal(1).scaleb(-scale), context=Context(prec=1000)) if number.is_finite() else None
    return f"{padded:f}" if padded == number else text


def _elements(cell, delimiter):
    if re.match(r"\{\{|\[-?\d+:", cell):
        raise AssertionError(f"no list can hold {cell[:40]}")
    for found in re.finditer(_ELEMENT.format(delimiter), cell[1:-1], re.DOTALL):
        quoted, bare = found.groups()
        yield re.sub(r"\\(.)", r"\1", quoted) if bare is None else None if bare == "NULL" else bare
