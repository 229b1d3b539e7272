"""What MySQL and MariaDB can hold and do."""

from __future__ import annotations

import re
from dataclasses import replace
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc

from airflow_ddl_provider.drivers import mysql
from airflow_ddl_provider.model.layout import SchemaUpdate, TableLayout
from airflow_ddl_provider.model.types import MOMENTS, Kind, Type, widens
from airflow_ddl_provider.rows.values import Converted, infinity_stand_ins, refusing, string, typed
from airflow_ddl_provider.targets.base import Target
from airflow_ddl_provider.targets.sql import mysql_width

KEY_BYTES = 3072
"""InnoDB's limit for the columns of one index. A character counts as four."""
_SHORT = 255
"""The longest string that is kept in the row, whose size is limited, and a key's length where the source has none."""


class MysqlRules(Target):
    name_limit = 64

    def normalize_identifier(self, name: str) -> str:
        return name.lower()

    def map_type(self, type_: Type, key: bool) -> Type:
        held = mysql.type_of(_spelling(type_, key))
        if type_.kind in (Kind.BOOLEAN, Kind.TIME, Kind.TIMESTAMPTZ) and held.kind != Kind.TEXT:
            # The column's type does not say what these values are.
            return replace(held, kind=type_.kind, size=None if type_.kind == Kind.BOOLEAN else _digits(type_))
        return held

    def unfitted(self, layout: TableLayout) -> TableLayout:
        return mysql_width.unfitted(layout)

    def fitted(self, schema_update: SchemaUpdate) -> SchemaUpdate:
        return mysql_width.fitted(schema_update)

    def promotes(self, old: Type, new: Type) -> bool:
        if (room := _range(new)) is not None:
            held = _range(old)
            return held is not None and room.start <= held.start and held.stop <= room.stop
        if old.native == new.native or (old.kind == new.kind and widens(old, new)):
            return True
        if old.kind == new.kind == Kind.DECIMAL and old.size and new.size:
            old_scale, new_scale = old.scale or 0, new.scale or 0
            return old_scale <= new_scale and old.size - old_scale <= new.size - new_scale
        return (new.native == "longtext" and old.kind != Kind.BYTES) or (old.native, new.native) == ("float", "double")

    def sets_nullable(self, nullable: bool, externally_managed: bool) -> bool:
        # It takes the column's whole definition, which would lose the default and collation of someone else's.
        return not externally_managed

    def refuses(self, layout: TableLayout) -> str | None:
        for name in (layout.identifier.schema, layout.identifier.name, *(column.name for column in layout.columns)):
            if re.search(r"\s$|[\0\U00010000-\U0010ffff]", name):
                return (
                    f"the name {name!r} ends in a space or has a character that MySQL's names cannot. "
                    "Choose another with target_schema, or TableOptions(target_name=..., column_names=...)."
                )
        if sum(map(key_bytes, (column.type for column in layout.key_columns))) > KEY_BYTES:
            return (
                f"its key would be longer than {KEY_BYTES} bytes, at four for each character. "
                "Shorten its columns with TableOptions(types={column: 'varchar(100)'}), or give key=[]."
            )
        return super().refuses(layout)

    def encode(self, texts: pa.Array, type_: Type) -> Converted:
        match type_.kind:
            case Kind.BOOLEAN:
                return Converted(pc.if_else(typed(texts, type_).values, string("t"), string("f")))
            case Kind.INTEGER | Kind.DECIMAL if re.search("unsigned|tinyint|mediumint", type_.native or ""):
                return _within(texts, type_)
            case Kind.FLOAT | Kind.DECIMAL:
                return refusing(texts, pc.match_substring_regex(texts, "(?i)nan|inf"))
            case Kind.TEXT if type_.size:
                return refusing(texts, pc.greater(pc.utf8_length(texts), type_.size))
            case Kind.BYTES if type_.size:
                return refusing(texts, pc.greater(pc.binary_length(texts), 2 + 2 * type_.size))
        return _moments(texts, type_.kind) if type_.kind in MOMENTS else Converted(texts)


def _range(type_: Type) -> range | None:
    """Returns the values of an integer type, and None for any other type."""
    if (bits := mysql.INTEGER_BITS.get(mysql.base_of(type_.native or ""))) is None:
        return None
    return range(2**bits) if "unsigned" in (type_.native or "") else range(-(2 ** (bits - 1)), 2 ** (bits - 1))


def _within(texts: pa.Array, type_: Type) -> Converted:
    """Refuses the numbers outside a type whose limits `Type.size` does not show."""
    if (room := _range(type_)) is None:
        return refusing(texts, pc.match_substring_regex(texts, "(?i)^-|nan|inf"))
    numbers = typed(texts, Type(Kind.DECIMAL, 20, 0)).values
    low, high = (pa.scalar(Decimal(limit), numbers.type) for limit in (room.start, room.stop - 1))
    return refusing(texts, pc.or_(pc.less(numbers, low), pc.greater(numbers, high)).fill_null(texts.is_valid()))


def _moments(texts: pa.Array, kind: Kind) -> Converted:
    infinities = 0
    for infinite, stand_in in infinity_stand_ins(kind).items():
        where = pc.equal(texts, string(infinite))
        texts, infinities = pc.if_else(where, string(stand_in), texts), infinities + where.true_count
    texts = pc.replace_substring(texts, "+00", "") if kind == Kind.TIMESTAMP else texts
    return replace(refusing(texts, pc.match_substring_regex(texts, r"^\d{5}| BC$")), infinities=infinities)


def key_bytes(type_: Type) -> int:
    if type_.kind in (Kind.TEXT, Kind.BYTES):
        return (type_.size or KEY_BYTES + 1) * (4 if type_.kind == Kind.TEXT else 1)
    return {Kind.DECIMAL: 30, Kind.INTEGER: (type_.size or 64) // 8}.get(type_.kind, 8)


def _digits(type_: Type) -> int:
    return 6 if type_.size is None else type_.size


def _spelling(type_: Type, key: bool) -> str:
    size, scale = type_.size, type_.scale or 0
    if type_.dialect == mysql.DIALECT and mysql.base_of(type_.native or "") in mysql.INTEGER_BITS:
        return type_.native or ""
    match type_.kind:
        case Kind.BOOLEAN:
            return "tinyint"
        case Kind.INTEGER:
            return "bigint" if size is None or size > 32 else "int" if size > 16 else "smallint"
        case Kind.FLOAT:
            return "float" if size == 32 else "double"
        case Kind.DECIMAL if size and size <= 65 and 0 <= scale <= min(size, 30):
            return f"decimal({size},{scale})"
        case Kind.DATE:
            return "date"
        case Kind.TIME | Kind.TIMESTAMP | Kind.TIMESTAMPTZ if _digits(type_) <= 6:
            # Not TIMESTAMP, which ends in 2038. A moment is held in UTC.
            return ("time" if type_.kind == Kind.TIME else "datetime") + (f"({_digits(type_)})" if size != 0 else "")
        case Kind.UUID:
            return "varchar(36)"
        case Kind.BYTES:
            return _string("varbinary", "longblob", size, KEY_BYTES if key else None)
    return _string("varchar", "longtext", size if type_.kind == Kind.TEXT else None, KEY_BYTES // 4 if key else None)


def _string(short: str, long: str, size: int | None, key_limit: int | None) -> str:
    if key_limit:
        return f"{short}({min(size or _SHORT, key_limit)})"
    return f"{short}({size})" if size and size <= _SHORT else long
