import pytest

from tests.support.graph_fuzzer import random_model
from tests.support.graph_passes import dispatch_checked


@pytest.mark.parametrize("seed", range(150))
def test_each_pass_keeps_the_answer(seed):
    model, inputs = random_model(seed)
    dispatch_checked(model, *inputs)
