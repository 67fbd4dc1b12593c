"""Loads and runs modules, with nothing but NumPy and the standard library."""
