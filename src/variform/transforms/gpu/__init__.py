"""Sharing a kernel out among the threads of a GPU."""
