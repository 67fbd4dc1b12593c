import pytest


def slow(*values):
    """Parameters that run only with `-m slow`."""
    return [pytest.param(value, marks=pytest.mark.slow) for value in values]


def seeds(quick, total):
    """The first `quick` seeds run by default, and the rest with `-m slow`."""
    return [*range(quick), *slow(*range(quick, total))]
