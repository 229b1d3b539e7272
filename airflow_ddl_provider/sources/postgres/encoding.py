"""Between UTF-8 and the encoding of the database, in which `test_decoding` writes.

Only names and keys are converted. Converting whole entries would let one odd byte in any table stop the log.
"""

from __future__ import annotations

from collections.abc import Sequence

import psycopg

from airflow_ddl_provider.drivers.postgres import Connection


class Encoding:
    def __init__(self, connection: Connection | None) -> None:
        """`connection` is in a transaction. None: the log is in UTF-8."""
        as_it_is = connection is None or connection.info.parameter_status("server_encoding") in ("UTF8", "SQL_ASCII")
        self._connection = None if as_it_is else connection

    def logged(self, name: str) -> bytes:
        return self._convert([name.encode()], "'UTF8', getdatabaseencoding()")[0]

    def utf8(self, values: Sequence[bytes]) -> Sequence[bytes]:
        """Raises ValueError if a value has no such form."""
        return self._convert(values, "getdatabaseencoding(), 'UTF8'")

    def _convert(self, values: Sequence[bytes], direction: str) -> Sequence[bytes]:
        if self._connection is None or all(map(bytes.isascii, values)):
            return values
        query = f"SELECT convert(v, {direction}) FROM unnest(%s::bytea[]) WITH ORDINALITY u(v, n) ORDER BY n"
        try:
            with self._connection.transaction():
                return [value for (value,) in self._connection.execute(query.encode(), (list(values),))]
        except psycopg.DataError:
            raise ValueError("a key cannot be converted") from None
