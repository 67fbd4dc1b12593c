"""Text generation, above streams. Only text itself needs more than NumPy."""
