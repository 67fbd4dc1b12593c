"""Measures Variform against other runtimes. Run `python -m benchmarks --help`."""
