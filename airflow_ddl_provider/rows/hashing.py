"""Hashes a column of texts with HMAC-SHA256."""

from __future__ import annotations

import binascii
import hashlib

import pyarrow as pa
import pyarrow.compute as pc

from airflow_ddl_provider.model.hashing import DIGITS, HashKey
from airflow_ddl_provider.model.types import Type
from airflow_ddl_provider.rows.values import STRING

_BLOCK = 64


def hashed(texts: pa.Array, source: Type, key: HashKey) -> pa.Array:
    """Returns the hex HMAC of each text of a column of this type. NULL stays NULL."""
    values = unpadded(texts, source).cast(pa.large_binary()).dictionary_encode()
    digits = pa.py_buffer(binascii.hexlify(_digests(values.dictionary.to_pylist(), key.secret)))
    distinct = pa.Array.from_buffers(pa.binary(DIGITS), len(values.dictionary), [None, digits])
    return distinct.cast(pa.large_binary()).view(STRING).take(values.indices)


def hex_digests(texts: list[bytes], key: HashKey) -> list[bytes]:
    """Returns the hex HMAC of each text."""
    return binascii.hexlify(_digests(texts, key.secret), b" ", DIGITS // 2).split()


def unpadded(texts: pa.Array, source: Type) -> pa.Array:
    return pc.ascii_rtrim(texts, " ") if source.padded else texts


def _digests(values: list[bytes], secret: bytes) -> bytearray:
    """Follows RFC 2104 with the key's two blocks hashed only once, which takes under half the time of `hmac.digest`."""
    block = (hashlib.sha256(secret).digest() if len(secret) > _BLOCK else secret).ljust(_BLOCK, b"\0")
    new_inner, new_outer = (hashlib.sha256(bytes(byte ^ pad for byte in block)).copy for pad in (0x36, 0x5C))
    digests = bytearray()
    for value in values:
        inner, outer = new_inner(), new_outer()
        inner.update(value)
        outer.update(inner.digest())
        digests += outer.digest()
    return digests
