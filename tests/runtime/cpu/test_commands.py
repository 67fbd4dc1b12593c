import pytest

from variform.runtime.cpu.commands import _Times


def test_a_profile_counts_the_work_that_others_did_while_the_caller_slept():
    """Commands 0, 2 and 3, with a barrier at 1. The caller woke at 900 ns, and 3 had no work."""
    times = _Times(commands=4, threads=2)
    times._starts[:] = 100, 0, 900, 901, 902
    times._spans[1, 0], times._spans[1, 2] = (110, 300), (310, 800)
    assert times.seconds([0, 2, 3]) == pytest.approx([210e-9, 0, 591e-9, 1e-9])
