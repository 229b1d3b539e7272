"""Checks the Iceberg table properties in `TableOptions.properties`."""

from __future__ import annotations

import re
from fnmatch import fnmatchcase

MERGE_MODE = "write.merge.mode"
CODEC = "write.parquet.compression-codec"
LEVEL = "write.parquet.compression-level"
FILE_SIZE = "write.target-file-size-bytes"
GROUP_SIZE = "write.parquet.row-group-size-bytes"
SNAPSHOT_AGE = "history.expire.max-snapshot-age-ms"
SNAPSHOT_COUNT = "history.expire.min-snapshots-to-keep"
LEVELS = {"zstd": range(1, 23), "gzip": range(1, 10)}

_REFUSED = {
    "ddl_provider.*": "holds our own record of the table. Choose another name",
    "format-version": "cannot be chosen, because we write only version 2. Leave it out",
    "comment": "is copied from the source table. Put the comment there",
    "uuid snapshot-count current-snapshot-* current-schema default-partition-spec default-sort-order table_type "
    "metadata_location previous_metadata_location schema.name-mapping.default": "is Iceberg's own. Leave it out",
    "location write.data.path write.metadata.path write.object-storage.path write.folder-storage.path "
    "write.location-provider.impl write.py-location-provider.impl": (
        "would put files where upkeep and purge do not look. Set the warehouse in the connection instead"
    ),
    "py-io-impl io-impl s3.* client.* gcs.* adls.* hdfs.* hf.*": (
        "says how to reach the files, and every reader would see it. Put it into the connection's extra"
    ),
    "encryption.*": "asks for encrypted files, which we do not write. Leave it out, and encrypt the bucket",
    "write.metadata.metrics.*": "would not be followed, because we write the bounds of every column. Leave it out",
}
_CHOICES = {
    f"{MERGE_MODE} write.update.mode write.delete.mode": ("copy-on-write", "merge-on-read"),
    "write.format.default write.delete.format.default": ("parquet",),
    # Spark cannot read Brotli unless a library is added, and readers disagree on what LZ4 means.
    CODEC: ("zstd", "snappy", "gzip", "uncompressed"),
    "write.metadata.compression-codec": ("none", "gzip"),
    "gc.enabled write.*.enabled write.object-storage.partitioned-paths commit.*.enabled": ("true", "false"),
}
_INT, _LONG = 2**31 - 1, 2**63 - 1
_NUMBERS = {
    FILE_SIZE: (1 << 16, _LONG),
    # A row group is held in memory while it is written or read.
    GROUP_SIZE: (1 << 16, 1 << 28),
    LEVEL: (1, 22),
    f"{SNAPSHOT_COUNT} write.metadata.previous-versions-max": (1, _INT),
    "commit.retry.*": (0, _INT),
    "history.expire.*-ms write.*-bytes read.split.target-size": (1, _LONG),
}


def checked(properties: dict[str, str]) -> dict[str, str]:
    """Returns the properties, with each choice in lower case. Raises ValueError for one that cannot be set."""
    properties = {name: _checked(name, value) for name, value in properties.items()}
    if CODEC in properties and LEVEL in properties and int(properties[LEVEL]) not in LEVELS.get(properties[CODEC], ()):
        raise ValueError(f"{properties[CODEC]} has no level {properties[LEVEL]}. Leave out {LEVEL}")
    return properties


def _matches(name: str, patterns: str) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns.split())


def _checked(name: str, value: str) -> str:
    plain = name.strip().lower()
    for patterns, why in _REFUSED.items():
        if _matches(plain, patterns):
            raise ValueError(f"{name} {why}")
    known = next((patterns for patterns in (*_CHOICES, *_NUMBERS) if _matches(plain, patterns)), None)
    if not name.isprintable() or name != (plain if known else name.strip()):
        raise ValueError(f"{name!r} would be ignored by every engine. Write {plain!r}")
    if known in _CHOICES:
        if value.strip().lower() not in _CHOICES[known]:
            raise ValueError(f"{name} cannot be {value!r}. Choose {' or '.join(_CHOICES[known])}")
        return value.strip().lower()
    if known in _NUMBERS:
        low, high = _NUMBERS[known]
        if not (re.fullmatch("[0-9]{1,19}", value.strip()) and low <= int(value) <= high):
            limits = f"of at least {low}" if high == _LONG else f"from {low} to {high}"
            raise ValueError(f"{name} cannot be {value!r}. Give a whole number {limits}, in digits only")
        return value.strip()
    return value
