"""Reads and writes small files in S3 with fewer requests than pyiceberg's own FileIO, where requests cost time."""

from __future__ import annotations

import os
from contextlib import suppress
from functools import lru_cache
from typing import Any

import pyarrow as pa
from pyarrow.fs import FileSystem, S3FileSystem
from pyiceberg.io import S3_RETRY_STRATEGY_IMPL, InputFile, InputStream, OutputStream
from pyiceberg.io.pyarrow import PyArrowFile, PyArrowFileIO
from pyiceberg.typedef import EMPTY_DICT, Properties

from airflow_ddl_provider.targets.iceberg.metadata_cache import UNIQUE_METADATA

WHOLE_BYTES = 256 << 10
"""A file of up to this size is read with one request, in place of one for its footer and one for each row group."""
WHOLE_SCAN_BYTES = 4 << 20
"""The same, if most row groups are wanted. So many bytes take about as long as one more request."""


def open_to_scan(file: InputFile) -> InputStream:
    """Opens a Parquet file of which most row groups will be read."""
    return file.open(whole_bytes=WHOLE_SCAN_BYTES) if isinstance(file, S3File) else file.open()


class S3File(PyArrowFile):
    _written: int | None = None

    def __init__(self, file: PyArrowFile, opened: dict[str, Any]) -> None:
        super().__init__(file.location, file._path, file._filesystem, file._buffer_size)
        self._opened = opened

    def exists(self) -> bool:
        """Finds out by opening the file, which is the same request, and keeps the stream for the next `open`."""
        self._opened.clear()
        with suppress(FileNotFoundError):
            self._opened[self.location] = super().open()
            return True
        return False

    def open(self, seekable: bool = True, whole_bytes: int = WHOLE_BYTES) -> InputStream:
        stream: Any = self._opened.pop(self.location, None)
        if stream is not None and stream.size() <= whole_bytes:
            # If the file has gone since, opening it again raises the usual error.
            with suppress(OSError):
                return _in_memory(stream)
        stream = super().open(seekable)
        return _in_memory(stream) if seekable and stream.size() <= whole_bytes else stream

    def create(self, overwrite: bool = False) -> OutputStream:
        stream = super().create(overwrite or bool(UNIQUE_METADATA.search(self.location)))
        return _Measured(self, stream)

    def __len__(self) -> int:
        return super().__len__() if self._written is None else self._written


def _in_memory(stream: Any) -> InputStream:
    with stream:
        reader: InputStream = pa.BufferReader(stream.read_buffer())
    return reader


class _Measured:
    """An output stream that tells its file how long it has become."""

    def __init__(self, file: S3File, stream: Any) -> None:
        self._file, self._stream = file, stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def close(self) -> None:
        if not self._stream.closed:
            size = self._stream.tell()
            self._stream.close()
            self._file._written = size

    def __enter__(self) -> _Measured:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


@lru_cache(16)
def _store(bucket: str | None, settings: frozenset[tuple[str, str]], process: int) -> FileSystem:
    """Returns a client that tables share. A new one would connect and look for credentials again."""
    properties = dict(settings)
    store = PyArrowFileIO(properties)._initialize_s3_fs(bucket)
    if S3_RETRY_STRATEGY_IMPL in properties:
        # That is the one setting which a copy would lose.
        return store
    # A delayed open writes a small file with one request, in place of the three of a multipart upload.
    rebuild, (options,) = store.__reduce__()
    return rebuild(options | {"allow_delayed_open": True}) if "allow_delayed_open" in options else store


class S3FileIO(PyArrowFileIO):
    def __init__(self, properties: Properties = EMPTY_DICT) -> None:
        super().__init__(properties)
        self._opened: dict[str, Any] = {}
        """The stream of the file that was last found to exist, by its location."""

    def _initialize_s3_fs(self, netloc: str | None) -> FileSystem:
        settings = {name: value for name, value in self.properties.items() if name.startswith(("s3.", "client."))}
        return _store(netloc, frozenset(settings.items()), os.getpid())

    def new_input(self, location: str) -> PyArrowFile:
        file = super().new_input(location)
        in_s3 = isinstance(file._filesystem, S3FileSystem)
        return S3File(file, self._opened) if in_s3 else file

    def new_output(self, location: str) -> PyArrowFile:
        return super().new_output(location) if location.endswith(".parquet") else self.new_input(location)
