"""Tells from their names which columns of a copy may hold secrets in the clear."""

from __future__ import annotations

import json
import re
from functools import lru_cache

from airflow_ddl_provider.model.layout import TableLayout
from airflow_ddl_provider.model.schema import Column, Table
from airflow_ddl_provider.model.types import MOMENTS, Kind

_SECRET = re.compile(
    r"password|passwd|passphrase|passcode|(secret|token|credential)s?(_|$)"
    r"|(^|_)(pwd|ssn|otp|totp|cvv|cvc|iban|passport|(api|private|access|session|signing|encryption)_?keys?"
    r"|(credit_?card|card_?(number|no|num))|social_?security|(national|tax)_?id|(recovery|backup)_?codes?)(_|$)"
)
_ABOUT_A_SECRET = re.compile(r"(?<!national)(?<!tax)_(id|ids|type|kind|count|limit|length|name|url|uri)$|tokens(_|$)")
_NO_SECRETS = (Kind.BOOLEAN, Kind.FLOAT, Kind.TIME, *MOMENTS)


@lru_cache(maxsize=1 << 16)
def suggests_secret(name: str) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[^A-Za-z]+", "_", name).lower().strip("_")
    return bool(_SECRET.search(words)) and not _ABOUT_A_SECRET.search(words)


def exposed(table: Table, layout: TableLayout) -> dict[int, Column]:
    """Returns the source columns that suggest a secret and are copied in the clear, by their target column's id."""
    suggestive = {c.id: c for c in table.columns if suggests_secret(c.name) and c.type.kind not in _NO_SECRETS}
    copies = layout.replicated if suggestive else ()
    return {copy.id: suggestive[copy.source] for copy in copies if copy.source in suggestive and not copy.hashed}


def warning(table: str, column: Column) -> str:
    name = json.dumps([column.name], ensure_ascii=False)
    return (
        f"Column {column.name} of {table} is copied in the clear, and its name suggests a secret. To keep it out, put "
        f"TableOptions(exclude_columns={name}) into overrides, or hash it with hash_columns={name}."
    )
