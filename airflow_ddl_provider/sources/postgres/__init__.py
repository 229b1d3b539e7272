"""PostgreSQL as a source: changed keys from a `test_decoding` slot, rows by COPY."""
