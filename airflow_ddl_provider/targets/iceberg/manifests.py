"""Reads and writes manifests and manifest lists, with classes of pyiceberg that are not a stable API.

pyiceberg writes no manifest of delete files. It also works out an Avro schema anew for each file, which costs several
times as much as the rest of a small commit. Here that is done once for each schema.
"""

from __future__ import annotations

import io
import json
import os
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from pyiceberg import manifest as ice
from pyiceberg.avro.codecs import AVRO_CODEC_KEY
from pyiceberg.avro.codecs.deflate import DeflateCodec
from pyiceberg.avro.decoder import new_decoder
from pyiceberg.avro.encoder import BinaryEncoder
from pyiceberg.avro.file import MAGIC, META_SCHEMA, SYNC_SIZE, AvroFile, AvroFileHeader
from pyiceberg.avro.reader import Reader
from pyiceberg.avro.resolver import construct_reader, construct_writer, resolve_reader, resolve_writer
from pyiceberg.io import FileIO, OutputFile
from pyiceberg.manifest import ManifestContent, ManifestEntry, ManifestEntryStatus, ManifestFile
from pyiceberg.partitioning import PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.typedef import Record
from pyiceberg.types import NestedField, StructType
from pyiceberg.utils.schema_conversion import AvroSchemaConversion

BLOCK_RECORDS = 1000
_SCHEMA_KEY = "avro.schema"
_HEADER_READER = construct_reader(META_SCHEMA, {-1: AvroFileHeader})
_HEADER_WRITER = construct_writer(META_SCHEMA)
_READ_AS: dict[type, Any] = {
    ManifestFile: (
        ice.MANIFEST_LIST_FILE_SCHEMAS[ice.DEFAULT_READ_VERSION],
        {-1: ManifestFile, 508: ice.PartitionFieldSummary},
        {517: ManifestContent},
    ),
    ManifestEntry: (
        ice.MANIFEST_ENTRY_SCHEMAS[ice.DEFAULT_READ_VERSION],
        {-1: ManifestEntry, 2: ice.DataFile},
        {0: ManifestEntryStatus, 101: ice.FileFormat, 134: ice.DataFileContent},
    ),
}
"""For each kind of record, its schema in memory, and the classes and enums of its fields by their ids."""


def read_list(file_io: FileIO, path: str) -> list[ManifestFile]:
    return _read(file_io, path, ManifestFile)


def read_entries(file_io: FileIO, manifest: ManifestFile) -> list[ManifestEntry]:
    """Returns the entries of a manifest, without those of removed files."""
    entries = _read(file_io, manifest.manifest_path, ManifestEntry)
    return [ice._inherit_from_manifest(e, manifest) for e in entries if e.status != ManifestEntryStatus.DELETED]


def _read(file_io: FileIO, path: str, kind: type) -> list[Any]:
    file = AvroFile[Any](file_io.new_input(path))
    with file.input_file.open() as stream:
        file.decoder = new_decoder(stream.read())
    file.header = _HEADER_READER.read(file.decoder)
    file.reader = _reader(file.header.meta[_SCHEMA_KEY], kind)
    return list(file)


@lru_cache(64)
def _reader(avro_schema: str, kind: type) -> Reader:
    return resolve_reader(AvroSchemaConversion().avro_to_iceberg(json.loads(avro_schema)), *_READ_AS[kind])


class _Format:
    """Writes Avro files of one schema."""

    def __init__(self, name: str, in_file: Schema, in_memory: Schema) -> None:
        self._schema = json.dumps(AvroSchemaConversion().iceberg_to_avro(in_file, schema_name=name))
        self._writer = resolve_writer(file_schema=in_file, record_schema=in_memory)

    def write(self, output: OutputFile, meta: dict[str, str], records: Sequence[Record]) -> None:
        content, sync = io.BytesIO(), os.urandom(SYNC_SIZE)
        encoder = BinaryEncoder(content)
        meta = meta | {_SCHEMA_KEY: self._schema, AVRO_CODEC_KEY: "deflate"}
        _HEADER_WRITER.write(encoder, AvroFileHeader(MAGIC, meta, sync))
        # A file with no records gets an empty block, as it does from pyiceberg.
        for start in range(0, len(records) or 1, BLOCK_RECORDS):
            block, chosen = io.BytesIO(), records[start : start + BLOCK_RECORDS]
            for record in chosen:
                self._writer.write(BinaryEncoder(block), record)
            compressed, length = DeflateCodec.compress(block.getvalue())
            encoder.write_int(len(chosen))
            encoder.write_int(length)
            encoder.write(compressed + sync)
        with output.create(overwrite=True) as stream:
            stream.write(content.getvalue())


_LIST = _Format("manifest_file", ice.MANIFEST_LIST_FILE_SCHEMAS[2], _READ_AS[ManifestFile][0])


@lru_cache(256)
def _entry_format(partition: tuple[NestedField, ...]) -> _Format:
    in_file, in_memory = (
        ice.manifest_entry_schema_with_data_file(version, ice.data_file_with_partition(StructType(*partition), version))
        for version in (2, ice.DEFAULT_READ_VERSION)
    )
    return _Format("manifest_entry", in_file, in_memory)


class _Records(list[Record]):
    """Stands in for the Avro file of pyiceberg's writers, and collects what they write."""

    write_block = list.extend

    def __init__(self, output_file: OutputFile) -> None:
        self.output_file = output_file


def write_manifest(
    output: OutputFile,
    content: ManifestContent,
    spec: PartitionSpec,
    schema: Schema,
    snapshot_id: int,
    entries: Sequence[ManifestEntry],
) -> ManifestFile:
    """Writes a manifest. If a data manifest listed delete files, other engines would read wrong rows."""
    writer: Any = ice.ManifestWriterV2(spec, schema, output, snapshot_id, "deflate")
    writer._writer, writer.content = _Records(output), lambda: content
    for entry in entries:
        writer.add_entry(entry)
    meta = writer._meta | {"content": "data" if content == ManifestContent.DATA else "deletes"}
    _entry_format(spec.partition_type(schema).fields).write(output, meta, writer._writer)
    manifest: ManifestFile = writer.to_manifest_file()
    return manifest


def write_list(
    output: OutputFile, snapshot_id: int, parent_id: int | None, sequence_number: int, manifests: Sequence[ManifestFile]
) -> None:
    writer = ice.ManifestListWriterV2(output, snapshot_id, parent_id, sequence_number, "deflate")
    _LIST.write(output, writer._meta, [writer.prepare_manifest(manifest) for manifest in manifests])
