"""PostgreSQL as a source: changed keys from a logical slot, rows by COPY."""
