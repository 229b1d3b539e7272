"""Targets that are SQL databases."""
