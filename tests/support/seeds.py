import pytest


def seeds(quick, total):
    """The first `quick` seeds run by default, and the rest with `-m slow`."""
    later = (pytest.param(seed, marks=pytest.mark.slow) for seed in range(quick, total))
    return [*range(quick), *later]
