"""Stand-ins for Db2 and Informix, and the way to real ones.

A stand-in is a PostgreSQL database that has IBM's catalog tables, under their names and with their codes, behind a
module that takes the place of `ibm_db_dbi`. It shows that our queries fit the documented catalogs and that whole
cycles work. It cannot show that a real server accepts our SQL.
"""
