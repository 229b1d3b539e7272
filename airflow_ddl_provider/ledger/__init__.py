"""The store of everything that a subscription remembers, apart from the stamps on its target tables."""
