"""The key that columns are hashed with, and the type that hashes have."""

from __future__ import annotations

import hashlib
import hmac
from dataclasses import dataclass, field
from functools import lru_cache

from airflow_ddl_provider.model.layout import TargetCapabilities
from airflow_ddl_provider.model.types import TEXT, Kind, Type

DIGITS = 64
PLAIN_KINDS = (Kind.TEXT, Kind.INTEGER, Kind.UUID, Kind.DATE)
"""The kinds whose values have one text, in every source and target."""


@dataclass(frozen=True)
class HashKey:
    secret: bytes = field(repr=False)
    salt: str
    """Makes the fingerprint of this key differ from that of the same key elsewhere."""

    @property
    def fingerprint(self) -> str:
        """Returns the text by which a stamp recognises the key. Each guess at the key behind it costs a scrypt."""
        return _fingerprint(self.secret, self.salt)

    def has(self, fingerprint: str) -> bool:
        """Returns whether a fingerprint is this key's, whatever its salt."""
        return fingerprint == _fingerprint(self.secret, fingerprint.rpartition(":")[0])

    def hash(self, text: str, source: Type) -> str:
        """Returns the hash of one value. `rows.hashing` does the same for a column."""
        return hmac.digest(self.secret, (text.rstrip(" ") if source.padded else text).encode(), "sha256").hex()


class AnyKey(HashKey):
    """Stands in for production's key, where plans are made and no row is copied."""

    def has(self, fingerprint: str) -> bool:
        return True


@lru_cache(maxsize=32)
def _fingerprint(secret: bytes, salt: str) -> str:
    digest = hashlib.scrypt(secret, salt=f"airflow-ddl-provider:{salt}".encode(), n=2**14, r=8, p=1, dklen=8)
    return f"{salt}:{digest.hex()}"


def hash_type(capabilities: TargetCapabilities) -> Type:
    """Returns the target's type for hashes: plain text, or else a length that the target can index and join."""
    text = capabilities.map_type(TEXT, True)
    return capabilities.map_type(Type(Kind.TEXT, DIGITS), True) if text.size else text
