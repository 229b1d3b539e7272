"""What the user asks for. Every mistake that needs no connection to see fails here, at DAG parse time."""

from __future__ import annotations

import re
from collections.abc import Iterable
from datetime import timedelta
from functools import lru_cache
from pathlib import Path
from string import Formatter
from typing import Annotated, Literal, Self, get_args

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PositiveInt, model_validator

from airflow_ddl_provider.model import table_properties, type_names
from airflow_ddl_provider.model.layout import SyncKind
from airflow_ddl_provider.model.load_window import LoadWindow, parse_window
from airflow_ddl_provider.model.policy import Policy
from airflow_ddl_provider.model.schema import Table
from airflow_ddl_provider.model.types import parse_type


def is_wildcard(pattern: str) -> bool:
    return "*" in pattern or "?" in pattern


@lru_cache(maxsize=4096)
def _compiled(pattern: str) -> re.Pattern[str]:
    # Not fnmatch: brackets are ordinary letters in a table's name.
    return re.compile("".join({"*": ".*", "?": "."}.get(letter) or re.escape(letter) for letter in pattern), re.DOTALL)


def matching(name: str, patterns: Iterable[str]) -> str | None:
    """Returns the first of the patterns that matches the name."""
    return next((pattern for pattern in patterns if _compiled(pattern).fullmatch(name)), None)


def _pattern(text: str) -> str:
    if "." not in text and text != "*":
        raise ValueError(f"{text!r} must be written schema.table, such as public.{text} (SQLite's schema is main)")
    return text


def _template(text: str) -> str:
    if re.search("[{}]", re.sub(r"\{\{|\}\}|\{(schema|table)\}", "", text)):
        raise ValueError(f"{text!r} has an unknown placeholder; use {{schema}} and {{table}}, or double a plain brace")
    return text


def filled(template: str, table: Table) -> str:
    """Returns `target_schema` or `target_name` with the source table's schema and name in its placeholders."""
    return template.format(schema=table.schema, table=table.name)


def _has_placeholder(template: str | None) -> bool:
    return any(name for _, name, _, _ in Formatter().parse(template or ""))


def _type(text: str) -> str:
    parse_type(text)
    return text


def _window(text: str) -> str:
    parse_window(text)
    return text


def parse_partition(text: str) -> tuple[str, str]:
    """Splits an item of `partition_by` into its transform, in Iceberg's spelling, and its column."""
    if not re.search("[()]", text):
        return "identity", text
    call = re.fullmatch(r"\s*(\w+)\s*\(\s*(.*?)\s*\)\s*", text, re.DOTALL)
    function, argument = (call[1].lower(), call[2]) if call else ("", "")
    if function in ("identity", "year", "month", "day", "hour") and argument:
        return function, argument
    if function in ("bucket", "truncate") and (sized := re.fullmatch(r"([1-9]\d{0,8})\s*,\s*(.+)", argument)):
        return f"{function}[{sized[1]}]", sized[2]
    raise ValueError(
        f"{text!r} must be a column, or one of year(column), month(column), day(column), hour(column), "
        "bucket(n, column), truncate(n, column), identity(column)"
    )


def _condition(text: str) -> str:
    # Importing sqlglot takes a while, and most DAG files have no filter.
    from airflow_ddl_provider.model.conditions import require_readable

    require_readable(text)
    return text


def _partition(text: str) -> str:
    parse_partition(text)
    return text


Name = Annotated[str, Field(min_length=1)]
SyncName = Name | Literal[False]
"""False turns off a sync column that a pattern would give the table."""
Pattern = Annotated[str, AfterValidator(_pattern)]
Template = Annotated[Name, AfterValidator(_template)]
TypeMap = Annotated[dict[Name, Annotated[str, AfterValidator(_type)]], AfterValidator(type_names.checked)]
Capture = Literal["log", "compare"]


class TableOptions(BaseModel):
    """Options of one table. They name source columns, and stay with a column or table that is renamed."""

    # The input may hold a row filter, whose literals must stay out of logs.
    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    exclude_columns: tuple[Name, ...] = ()
    hash_columns: tuple[Name, ...] = ()
    policy: Policy = Policy()
    target_name: Template | None = None
    column_names: dict[Name, Name] = Field(default_factory=dict)
    key: tuple[Name, ...] | None = None
    types: dict[Name, Annotated[str, AfterValidator(_type)]] = Field(default_factory=dict)
    partition_by: tuple[Annotated[Name, AfterValidator(_partition)], ...] = ()
    capture: Capture | None = None
    synced_at: SyncName | None = None
    deleted_at: SyncName | None = None
    deleted_flag: SyncName | None = None
    properties: Annotated[dict[Name, str], AfterValidator(table_properties.checked)] = Field(default_factory=dict)
    where: Annotated[str, AfterValidator(_condition)] | None = Field(default=None, repr=False)
    """`over` keeps only the newest. `row_filters.conditions_of` gives all that apply to a table."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if both := set(self.exclude_columns) & set(self.key or ()):
            raise ValueError(f"key and exclude_columns both name {', '.join(sorted(both))}")
        if len(set(self.key or ())) != len(self.key or ()):
            raise ValueError("key names a column twice")
        if len(set(self.column_names.values())) != len(self.column_names):
            raise ValueError("column_names gives two columns the same name")
        if both := set(self.exclude_columns) & {column for _, column in self.partitions}:
            raise ValueError(f"partition_by and exclude_columns both name {', '.join(sorted(both))}")
        if both := set(self.hash_columns) & set(self.types):
            raise ValueError(f"types and hash_columns both name {', '.join(sorted(both))}; a hash is always text")
        sync_names = [name.casefold() for name in (self.synced_at, self.deleted_at, self.deleted_flag) if name]
        if len(set(sync_names)) != len(sync_names):
            raise ValueError("synced_at, deleted_at and deleted_flag must each have a name of their own")
        if self.key == () and (self.deleted_at or self.deleted_flag):
            raise ValueError("deleted_at and deleted_flag need a key to find a row by; leave them or key=[] out")
        # Iceberg takes one transform of time for a column.
        kinds = [("time" if how in ("year", "month", "day", "hour") else how, name) for how, name in self.partitions]
        if len(set(kinds)) != len(kinds):
            raise ValueError("partition_by uses a column twice in the same way")
        return self

    def over(self, older: TableOptions) -> TableOptions:
        """Returns these options, with unset fields taken from `older`, and with the exclusions of both."""
        merged = {
            "exclude_columns": tuple(dict.fromkeys([*older.exclude_columns, *self.exclude_columns])),
            "hash_columns": tuple(dict.fromkeys([*older.hash_columns, *self.hash_columns])),
            "policy": self.policy.over(older.policy),
            "column_names": older.column_names | self.column_names,
            "properties": older.properties | self.properties,
            "types": older.types | self.types,
            "partition_by": self.partition_by or older.partition_by,
        }
        return older.model_copy(update={name: value for name, value in self if value is not None} | merged)

    @property
    def protections(self) -> TableOptions:
        """Returns only the options that keep values out of the copy."""
        return _NO_OPTIONS.model_copy(
            update={"exclude_columns": self.exclude_columns, "hash_columns": self.hash_columns, "where": self.where}
        )

    @property
    def protects(self) -> bool:
        return bool(self.where or self.protected)

    @property
    def protected(self) -> tuple[str, ...]:
        """Returns the names and patterns of the columns whose values must not reach the copy."""
        return (*self.exclude_columns, *self.hash_columns)

    @property
    def lasting(self) -> TableOptions:
        """Returns only the options that a table keeps when a rename takes it out of their pattern."""
        return self.protections.model_copy(update={kind: getattr(self, kind) for kind in get_args(SyncKind)})

    @property
    def partitions(self) -> list[tuple[str, str]]:
        return [parse_partition(text) for text in self.partition_by]

    @property
    def columns(self) -> list[str]:
        """Returns every source column that these options name, and their patterns of columns."""
        named = [*self.protected, *self.column_names, *(self.key or ()), *self.types]
        return list(dict.fromkeys([*named, *(column for _, column in self.partitions)]))


_NO_OPTIONS = TableOptions()


class Subscription(BaseModel):
    """Which tables are copied from where to where, and under which policy."""

    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    name: Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]*$", max_length=100)]
    source_conn_id: Name
    target_conn_id: Name
    tables: tuple[Pattern, ...]
    exclude: tuple[Pattern, ...] = ()
    target_schema: Template | None = None
    policy: Policy = Policy()
    overrides: dict[Pattern, TableOptions] = Field(default_factory=dict)
    capture: Capture | None = None
    publication: Name | None = None
    existing: Literal["error", "use", "replace"] = "error"
    schema_archive_dir: Path | None = None
    max_lag: Annotated[timedelta, Field(gt=timedelta(0))] = timedelta(hours=1)
    max_parallel_reads: PositiveInt = 4
    type_map: TypeMap = Field(default_factory=dict)
    read_conn_id: Name | None = None
    hash_key_conn_id: Name | None = None
    load_window: Annotated[str, AfterValidator(_window)] | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not self.tables:
            raise ValueError("tables must have at least one name or pattern")
        if self.source_conn_id == self.target_conn_id and self.target_schema in (None, "{schema}"):
            raise ValueError("source_conn_id and target_conn_id are the same, so target_schema must be given")
        for key, options in self.overrides.items():
            if options.hash_columns and not self.hash_key_conn_id:
                raise ValueError(f"hash_columns of {key} needs hash_key_conn_id, whose password is the key")
            one_name = options.target_name and not _has_placeholder(options.target_name)
            if is_wildcard(key) and one_name and not _has_placeholder(self.target_schema):
                raise ValueError(f"overrides gives every table of {key} one target_name; put {{table}} into it")
        if self.publication and self.capture == "compare":
            raise ValueError("publication is for reading the log, which capture='compare' does not do")
        if self.read_conn_id == self.source_conn_id:
            raise ValueError("read_conn_id must name a standby, not source_conn_id. Leave it out to read the source")
        return self

    @property
    def window(self) -> LoadWindow | None:
        return parse_window(self.load_window) if self.load_window else None

    @property
    def without_hashes(self) -> Subscription:
        """Returns the subscription as it would be with no `hash_columns`."""
        overrides = {key: each.model_copy(update={"hash_columns": ()}) for key, each in self.overrides.items()}
        return self.model_copy(update={"overrides": overrides})

    @property
    def only_schema(self) -> str | None:
        """Returns the schema of every copy, if `target_schema` has no placeholder."""
        return self.target_schema.format() if self.target_schema and not _has_placeholder(self.target_schema) else None

    def schema_for(self, table: Table) -> str:
        """Returns the schema that this source table's copy is to be in."""
        return filled(self.target_schema or "{schema}", table)

    def __str__(self) -> str:
        # Airflow stores this with a mapped task, and makes a new version of the DAG whenever it differs.
        return f"subscription {self.name}"
