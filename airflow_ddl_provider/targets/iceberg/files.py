"""Reads and writes a table's Parquet files: data files, whose columns are found by field id, and position deletes."""

from __future__ import annotations

import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain, groupby
from typing import Protocol

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyiceberg.io import FileIO
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.partitioning import PartitionSpec
from pyiceberg.schema import Schema, make_compatible_name, sanitize_column_names
from pyiceberg.table.locations import LocationProvider
from pyiceberg.typedef import Properties, Record

from airflow_ddl_provider.model.errors import TableError
from airflow_ddl_provider.model.layout import TargetColumn
from airflow_ddl_provider.rows.values import arrow_type
from airflow_ddl_provider.targets.iceberg import partitions
from airflow_ddl_provider.targets.iceberg.failures import FileLost, file_lost, file_name
from airflow_ddl_provider.targets.iceberg.metrics import metrics
from airflow_ddl_provider.targets.iceberg.properties import WriteOptions
from airflow_ddl_provider.targets.iceberg.s3 import WHOLE_BYTES, open_to_scan

PARTITIONING_BYTES = 128 << 20
"""How many bytes of rows are split into partitions at a time. A file spans rounds only if its rows come together."""
SORTING_BYTES = 64 << 20
"""How many bytes of rows are sorted at a time."""
THREADED_BYTES = 256 << 10
"""A smaller row group is read sooner than it is handed to other threads."""
POSITION = "position"
_PAGE_VERSION = "1.0"
"""Spark's Iceberg reader refuses booleans in data pages of version 2."""

_PATH_ID, _POSITION_ID = 2147483546, 2147483545
_FIELD_ID = b"PARQUET:field_id"
_DELETES = pa.schema(
    [
        pa.field("file_path", pa.string(), False, {_FIELD_ID: str(_PATH_ID)}),
        pa.field("pos", pa.int64(), False, {_FIELD_ID: str(_POSITION_ID)}),
    ]
)
NO_POSITIONS = pa.array([], pa.int64())


@dataclass(eq=False)
class Part:
    """A data file, and what is deleted from it."""

    file: DataFile
    delete_files: Sequence[DataFile] = ()
    sequence: int = 0
    new: bool = False
    """Whether the file has yet to be added to the table."""
    doomed: list[pa.Array] = field(default_factory=list)
    """Positions that this commit deletes."""
    deleted: pa.Array | None = None
    """Positions that earlier commits deleted, once they have been read."""

    @property
    def is_hit(self) -> bool:
        """Whether this commit deletes any of its rows."""
        return any(map(len, self.doomed))


class RowFilter(Protocol):
    """Selects rows by the values of a few columns."""

    columns: Sequence[TargetColumn]

    def may_be_between(self, low: object, high: object) -> bool:
        """Returns whether a selected row may have its first column within these bounds."""

    def select(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Returns the rows of the batch that are selected."""


@dataclass
class Files:
    """Reads and writes the files of one table under one schema."""

    io: FileIO
    locations: LocationProvider
    schema: Schema
    properties: Properties
    spec: PartitionSpec
    prefix: str = ""
    """Begins the name of each new file, to tell it from the files of other tables in the same folder."""
    written: list[str] = field(default_factory=list)
    """The paths written so far, which are deleted if the commit fails."""

    def __post_init__(self) -> None:
        # Readers find columns by field id. Some fail on unusual names, so the names are sanitized as pyiceberg does.
        plain = all(f.name == make_compatible_name(f.name) and f.field_type.is_primitive for f in self.schema.fields)
        self._named = self.schema if plain else sanitize_column_names(self.schema)
        self._arrow = schema_to_pyarrow(self._named)
        self._fields = {f.field_id: arrow for f, arrow in zip(self.schema.fields, self._arrow, strict=True)}
        self.options = WriteOptions.of(self.properties)
        first = [self._fields[id_] for id_ in self.schema.identifier_field_ids[:1]]
        self._scattered_key = first[0].name if first and first[0].type == pa.uuid() else None
        """The key's first column if it is a UUID, whose values come in no order."""

    def new_path(self, suffix: str = "") -> str:
        self.written.append(self.locations.new_data_location(f"{self.prefix}{uuid.uuid4().hex}{suffix}.parquet"))
        return self.written[-1]

    @contextmanager
    def _opened(
        self, path: str, size: int | None = None, scan: bool = False, **options: object
    ) -> Iterator[pq.ParquetFile]:
        file, whole = self.io.new_input(path), size is not None and size <= WHOLE_BYTES
        try:
            with open_to_scan(file) if scan else file.open() as stream:
                try:
                    # Buffering ahead hands each read to another thread.
                    source = pa.BufferReader(stream.read()) if whole else stream
                    parquet = pq.ParquetFile(source, pre_buffer=not whole, **options)
                except pa.ArrowInvalid:
                    raise file_lost(path) from None
                yield parquet
        except FileNotFoundError:
            raise file_lost(path) from None

    def is_readable(self, file: DataFile) -> bool:
        try:
            with self._opened(file.file_path):
                return True
        except FileLost:
            return False

    def type_of(self, column: TargetColumn) -> pa.DataType:
        """Returns the Arrow type that a column has in a batch."""
        if column.field_id not in self._fields:
            return arrow_type(column.type)
        stored = self._fields[column.field_id].type
        return arrow_type(column.type) if stored == pa.uuid() or column.type.element else stored

    def write(
        self, batches: Iterable[pa.RecordBatch], columns: Sequence[TargetColumn], nullable: bool = False
    ) -> list[DataFile]:
        """Writes these columns to new data files. A column that the batches lack is written as NULL."""
        fields = [self._fields[column.field_id] for column in columns]
        schema = pa.schema([f.with_nullable(f.nullable or nullable) for f in fields])
        size = self.options.group_bytes
        if not self.spec.fields:
            groups = grouped(batches, SORTING_BYTES) if self._scattered_key else grouped(sliced(batches, size), size)
            tables = (_as_table(group, columns, schema) for group in groups)
            return self._write(
                chain.from_iterable(map(self._row_groups, tables)) if self._scattered_key else tables, Record()
            )
        rounds = (_as_table(group, columns, schema) for group in grouped(batches, PARTITIONING_BYTES))
        pieces = (piece for rows in rounds for piece in partitions.split(rows, self._partitions(rows)))
        files = []
        for partition, its_pieces in groupby(pieces, lambda piece: piece[0]):
            files += self._write((group for _, rows in its_pieces for group in self._row_groups(rows)), partition)
        return files

    def _row_groups(self, rows: pa.Table) -> Iterator[pa.Table]:
        """Cuts rows into row groups. They are first sorted by a scattered key, so that a look-up skips most groups."""
        if self._scattered_key is None:
            yield from sliced([rows], self.options.group_bytes)
            return
        rows = rows.combine_chunks()
        order = pc.sort_indices(_plain(rows[self._scattered_key].chunk(0)))
        step = min(len(rows) * self.options.group_bytes // rows.nbytes + 1, self.options.sorted_group_rows)
        for start in range(0, len(rows), step):
            yield rows.take(order[start : start + step])

    def _partitions(self, rows: pa.Table) -> list[pa.Array]:
        wanted = [self._fields[field.source_id] for field in self.spec.fields]
        sources = [
            _plain(rows[f.name].combine_chunks()) if f.name in rows.column_names else pa.nulls(len(rows), f.type)
            for f in wanted
        ]
        return partitions.values(self.spec, self.schema, sources)

    def _write(self, groups: Iterator[pa.Table], partition: Record) -> list[DataFile]:
        files = []
        for first in groups:
            path, metadata = self.new_path(), list[pq.FileMetaData]()
            with self.io.new_output(path).create(overwrite=True) as stream:
                options = self._options(first)
                with pq.ParquetWriter(stream, first.schema, metadata_collector=metadata, **options) as writer:
                    for group in chain([first], groups):
                        writer.write_table(group)
                        if stream.tell() >= self.options.file_bytes:
                            break
                size = stream.tell()
            files.append(self._described(path, size, metadata[0], partition))
        return files

    def _options(self, sample: pa.Table) -> dict[str, object]:
        head = sample.slice(0, 2000)
        # Use dictionaries only for repetitive columns. Building one and then abandoning it doubles the write's time.
        repeating = [
            f.name
            for f, column in zip(head.schema, head.columns, strict=True)
            if not (pa.types.is_nested(f.type) or f.type == pa.uuid()) and 2 * len(column.unique()) < len(head)
        ]
        return {
            "compression": self.options.codec,
            "compression_level": self.options.level,
            "use_dictionary": repeating,
            "store_decimal_as_integer": True,
            "data_page_version": _PAGE_VERSION,
        }

    def describe(self, path: str) -> DataFile:
        """Returns the manifest entry of a file that `write` made under the same schema and partition spec."""
        source, partition = self.io.new_input(path), Record()
        with self._opened(path) as parquet:
            if self.spec.fields:
                names = {self._fields[field.source_id].name for field in self.spec.fields}
                first = next(parquet.iter_batches(1, columns=[*names & set(parquet.schema_arrow.names)]))
                partition = partitions.record(self._partitions(pa.table(first)), 0)
            return self._described(path, len(source), parquet.metadata, partition)

    def _described(self, path: str, size: int, metadata: pq.FileMetaData, partition: Record) -> DataFile:
        facts = metrics(metadata, self._named)
        return _data_file(DataFileContent.DATA, path, size, self.spec.spec_id, partition, **facts)

    def write_deletes(self, part: Part) -> DataFile:
        """Writes all deleted positions of a data file to one delete file, which replaces the earlier ones."""
        positions = self.gone(part).sort()
        path, target = self.new_path("-deletes"), part.file.file_path
        paths = pa.DictionaryArray.from_arrays(pa.repeat(pa.scalar(0, pa.int32()), len(positions)), [target])
        schema = _DELETES.set(0, _DELETES[0].with_type(paths.type))
        with self.io.new_output(path).create(overwrite=True) as stream:
            pq.write_table(
                pa.table([paths, positions], schema=schema),
                stream,
                compression="zstd",
                use_dictionary=["file_path"],
                column_encoding={"pos": "DELTA_BINARY_PACKED"},
                store_schema=False,
                data_page_version=_PAGE_VERSION,
            )
            size = stream.tell()
        bounds = {_PATH_ID: target.encode()}
        facts = {"record_count": len(positions), "lower_bounds": bounds, "upper_bounds": bounds}
        return _data_file(DataFileContent.POSITION_DELETES, path, size, part.file.spec_id, part.file.partition, **facts)

    def gone(self, part: Part) -> pa.Array:
        """Returns the positions of a data file that earlier commits have deleted or this commit deletes."""
        if part.deleted is None:
            found = (chunk for file in part.delete_files for chunk in self._positions(file, part.file.file_path).chunks)
            part.deleted = pa.concat_arrays([NO_POSITIONS, *found])
        return pc.unique(pa.concat_arrays([part.deleted, *part.doomed]))

    def _positions(self, file: DataFile, target: str) -> pa.ChunkedArray:
        """Returns the positions that a delete file has for the data file at the path `target`."""
        with self._opened(file.file_path, file.file_size_in_bytes, read_dictionary=["file_path"]) as parquet:
            if all(
                (bounds or {}).get(_PATH_ID) == target.encode() for bounds in (file.lower_bounds, file.upper_bounds)
            ):
                return parquet.read(["pos"], use_threads=False)["pos"]
            deletes = parquet.read(["file_path", "pos"], use_threads=False)
        return deletes["pos"].filter(pc.equal(deletes["file_path"], target))

    def live_rows(self, part: Part) -> int:
        return part.file.record_count - len(self.gone(part))

    def read(
        self, part: Part, target_columns: Sequence[TargetColumn], only: RowFilter | None = None
    ) -> Iterator[pa.RecordBatch]:
        """Yields the rows of a data file that are not deleted, each with its POSITION.

        With `only`, the columns that it does not need are read just from the row groups in which it selects a row.
        """
        first = only.columns if only else target_columns
        rest = [column for column in target_columns if column not in first]
        gone, scan = None, only is None or self._scattered_key is None
        with self._opened(part.file.file_path, part.file.file_size_in_bytes, scan) as parquet:
            names = {
                int(f.metadata[_FIELD_ID]): f.name for f in parquet.schema_arrow if _FIELD_ID in (f.metadata or {})
            }
            if not names:
                raise TableError(
                    f"The target table's file {file_name(part.file.file_path)} has no field ids.",
                    "Rewrite the table's files with another engine, or move the table away.",
                )
            end = 0
            for number in range(parquet.num_row_groups):
                group = parquet.metadata.row_group(number)
                start, end = end, end + group.num_rows
                if (
                    only
                    and (bounds := _bounds(group, names.get(first[0].field_id)))
                    and not only.may_be_between(*bounds)
                ):
                    continue
                columns = self._columns(parquet, number, names, first)
                batch = pa.record_batch(columns | {POSITION: pa.arange(start, end)})
                batch = only.select(batch) if only else batch
                if batch.num_rows and len(gone := self.gone(part) if gone is None else gone):
                    batch = batch.filter(pc.invert(pc.is_in(batch[POSITION], gone)))
                if batch.num_rows and rest:
                    others = self._columns(parquet, number, names, rest, pc.subtract(batch[POSITION], start))
                    batch = pa.record_batch(dict(zip(batch.schema.names, batch.columns, strict=True)) | others)
                if batch.num_rows:
                    yield batch

    def _columns(
        self,
        parquet: pq.ParquetFile,
        number: int,
        names: dict[int, str],
        columns: Sequence[TargetColumn],
        rows: pa.Array | None = None,
    ) -> dict[str, pa.Array]:
        """Returns columns of one row group by their labels, with all its rows or with those at these indices."""
        stored, wanted = parquet.metadata.row_group(number), [names[c.field_id] for c in columns if c.field_id in names]
        group = parquet.read_row_group(number, wanted, use_threads=stored.total_byte_size > THREADED_BYTES)
        length = stored.num_rows if rows is None else len(rows)
        found = {}
        for column in columns:
            if column.field_id not in names:
                found[column.label] = pa.nulls(length, self.type_of(column))
                continue
            values = group[names[column.field_id]]
            values = _plain(values.chunk(0) if values.num_chunks == 1 else values.combine_chunks())
            found[column.label] = (values if rows is None else values.take(rows)).cast(self.type_of(column))
        return found


def _bounds(group: pq.RowGroupMetaData, name: str | None) -> tuple[object, object] | None:
    """Returns the lowest and the highest value of a column in a row group, as they are stored."""
    chunk = next((c for c in map(group.column, range(group.num_columns)) if c.path_in_schema == name), None)
    statistics = chunk.statistics if chunk is not None else None
    return (statistics.min_raw, statistics.max_raw) if statistics is not None and statistics.has_min_max else None


def _plain(values: pa.Array) -> pa.Array:
    return values.storage if isinstance(values, pa.ExtensionArray) else values


def _data_file(
    content: DataFileContent, path: str, size: int, spec_id: int, partition: Record, **facts: object
) -> DataFile:
    file = DataFile.from_args(
        content=content,
        file_path=path,
        file_format=FileFormat.PARQUET,
        partition=partition,
        file_size_in_bytes=size,
        **facts,  # type: ignore[arg-type]
    )
    file.spec_id = spec_id
    return file


def sliced(batches: Iterable[pa.RecordBatch | pa.Table], limit: int) -> Iterator[pa.RecordBatch | pa.Table]:
    """Yields the batches, with each that is larger than `limit` bytes cut into pieces of about that size."""
    for batch in batches:
        step = batch.num_rows * limit // max(batch.nbytes, 1) + 1
        yield from (batch.slice(start, step) for start in range(0, batch.num_rows, step))


def grouped(batches: Iterable[pa.RecordBatch], limit: int) -> Iterator[list[pa.RecordBatch]]:
    """Yields lists of batches, each of which has just reached `limit` bytes, apart from the last."""
    group: list[pa.RecordBatch] = []
    size = 0
    for batch in batches:
        if batch.num_rows:
            group.append(batch)
            size += batch.nbytes
        if size >= limit:
            yield group
            group, size = [], 0
    if group:
        yield group


def _as_table(batches: Sequence[pa.RecordBatch], columns: Sequence[TargetColumn], schema: pa.Schema) -> pa.Table:
    def column(batch: pa.RecordBatch, target_column: TargetColumn, type_: pa.DataType) -> pa.Array:
        return (
            batch[target_column.label].cast(type_)
            if target_column.label in batch.schema.names
            else pa.nulls(batch.num_rows, type_)
        )

    return pa.Table.from_batches(
        pa.record_batch(
            [column(batch, target_column, f.type) for target_column, f in zip(columns, schema, strict=True)],
            schema=schema,
        )
        for batch in batches
    )
