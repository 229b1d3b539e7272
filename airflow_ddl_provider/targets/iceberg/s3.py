"""Reads and writes small files in S3 with fewer requests than pyiceberg's own FileIO, where requests cost time."""

from __future__ import annotations

import re
import time
from typing import Any

import pyarrow as pa
from pyarrow.fs import FileSystem, S3FileSystem
from pyiceberg.io import S3_RETRY_STRATEGY_IMPL, InputStream, OutputStream
from pyiceberg.io.pyarrow import PyArrowFile, PyArrowFileIO

WHOLE_BYTES = 256 << 10
"""A file of up to this size is read with one request, in place of one for its footer and one for each row group."""
REMEMBERED_SECONDS = 30
"""How long a metadata file is remembered. A cycle loads it three times, and a later cycle must notice its loss."""

_UNIQUE_METADATA = re.compile(r"/\d+-[0-9a-f-]{36}\.metadata\.json$")
"""Such a name is used only once, so its file never changes."""


class S3File(PyArrowFile):
    _written: int | None = None
    _last_metadata: tuple[str, float, bytes] = ("", 0, b"")
    """The location of the metadata file that any table read last, the time of that, and its content."""

    def open(self, seekable: bool = True) -> InputStream:
        location, read_at, content = S3File._last_metadata
        if location != self.location or time.monotonic() - read_at > REMEMBERED_SECONDS:
            stream: Any = super().open(seekable)
            is_metadata = _UNIQUE_METADATA.search(self.location)
            if not (is_metadata or (seekable and stream.size() <= WHOLE_BYTES)):
                return stream
            with stream:
                content = stream.read()
            if is_metadata:
                S3File._last_metadata = self.location, time.monotonic(), content
        reader: InputStream = pa.BufferReader(content)
        return reader

    def create(self, overwrite: bool = False) -> OutputStream:
        stream = super().create(overwrite or bool(_UNIQUE_METADATA.search(self.location)))
        return _Measured(self, stream)

    def __len__(self) -> int:
        return super().__len__() if self._written is None else self._written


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


class S3FileIO(PyArrowFileIO):
    def _initialize_s3_fs(self, netloc: str | None) -> FileSystem:
        store = super()._initialize_s3_fs(netloc)
        if S3_RETRY_STRATEGY_IMPL in self.properties:
            # That is the one setting which a copy would lose.
            return store
        # A delayed open writes a small file with one request, in place of the three of a multipart upload.
        rebuild, (settings,) = store.__reduce__()
        return rebuild(settings | {"allow_delayed_open": True}) if "allow_delayed_open" in settings else store

    def new_input(self, location: str) -> PyArrowFile:
        file = super().new_input(location)
        in_s3 = isinstance(file._filesystem, S3FileSystem)
        return S3File(location, file._path, file._filesystem, file._buffer_size) if in_s3 else file

    def new_output(self, location: str) -> PyArrowFile:
        return super().new_output(location) if location.endswith(".parquet") else self.new_input(location)
