"""MySQL and MariaDB as a source: keys from the row binlog, rows from a consistent snapshot."""
