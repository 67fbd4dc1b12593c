import pytest

from tests.support.graph_fuzzer import random_model
from tests.support.graph_passes import dispatch_checked
from tests.support.seeds import seeds


@pytest.mark.parametrize("seed", seeds(60, 150))
def test_each_pass_keeps_the_answer(seed):
    model, inputs = random_model(seed)
    dispatch_checked(model, *inputs)
