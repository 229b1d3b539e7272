"""The schema archive: a folder of SQL files, one for each table, that people read and write."""
