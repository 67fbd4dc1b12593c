"""Sizes, times and rates in words."""


def byte_text(size: int) -> str:
    return f"{size / 1e6:.1f} MB" if size >= 1e6 else f"{size / 1e3:.1f} kB"


def time_text(seconds: float) -> str:
    return f"{seconds * 1e3:.2f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.1f} µs"


def rate_text(amount: float, seconds: float) -> str:
    """In billions a second, or nothing if there is no rate to give."""
    return f"{amount / seconds / 1e9:.1f}" if amount and seconds else ""
