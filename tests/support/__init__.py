"""Throw-away databases, and a checker of copies that shares no code with the product. Start at `world.py`."""
