"""Apache Iceberg as a target: format v2, changed by position deletes."""
