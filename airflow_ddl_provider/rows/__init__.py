"""Rows as Arrow batches: their text form, their conversion, and joins in bounded memory."""
