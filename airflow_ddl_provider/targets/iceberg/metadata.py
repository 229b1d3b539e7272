"""Reads and writes a table's metadata file without parsing or copying its earlier snapshots.

A table that changes every five minutes has 1,440 snapshots after five days, and a commit needs only the last.
"""

from __future__ import annotations

from functools import cached_property
from typing import Any, Self

from pydantic_core import from_json, to_json
from pyiceberg.io import InputFile
from pyiceberg.serializers import Compressor
from pyiceberg.table.metadata import TableMetadata, TableMetadataUtil, TableMetadataV2
from pyiceberg.table.snapshots import Snapshot


class _LazySnapshot:
    """Stands in for a Snapshot, which it parses when asked for more than its id."""

    def __init__(self, fields: dict[str, Any]) -> None:
        self.fields, self.snapshot_id = fields, fields["snapshot-id"]

    @cached_property
    def _parsed(self) -> Snapshot:
        return Snapshot.model_validate(self.fields)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._parsed, name)


class _LazyMetadata(TableMetadataV2):
    def __deepcopy__(self, memo: dict[int, Any] | None = None) -> Self:
        # pyiceberg ends each commit with a deep copy, though the parts never change.
        return self.__copy__()

    def model_dump_json(self, exclude_none: bool = True) -> str:  # type: ignore[override]
        snapshots = [
            s.fields if isinstance(s, _LazySnapshot) else s.model_dump(mode="json") for s in list[Any](self.snapshots)
        ]
        rest = super().model_dump_json(exclude_none, exclude={"snapshots"})
        return f'{rest.removesuffix("}")},"snapshots":{to_json(snapshots).decode()}}}'


def read(file: InputFile) -> TableMetadata:
    with file.open() as stream, Compressor.get_compressor(file.location).stream_decompressor(stream) as plain:
        fields = from_json(plain.read())
    if fields.get("format-version") != 2:
        return TableMetadataUtil.parse_obj(fields)
    snapshots = list(map(_LazySnapshot, fields.pop("snapshots", ())))
    return _LazyMetadata.model_validate(fields).model_copy(update={"snapshots": snapshots})
