"""A published language model on Vulkan devices, against the CPU."""

import pytest

import variform
from tests.support.vulkan import device_name
from variform.tuning.checking import relative_error

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("validated")]

SMOL = "hf://HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = [504, 1450, 970, 288, 835, 253, 1789, 314]
KINDS = "lavapipe", "swiftshader"


def test_f32_gives_the_cpus_greedy_tokens():
    module = variform.compile(SMOL, targets="host,vulkan")
    tokens = [
        list(variform.Generator(module, device=name).generate_ids(PROMPT, max_tokens=16, stop=()))
        for name in map(device_name, ("cpu", *KINDS))
    ]
    assert tokens[1:] == [tokens[0]] * 2


def test_int4_is_as_near_the_cpu_as_another_cpu_is():
    """A last bit can move an activation to the next of its 255 steps, and layers pass that on."""
    module = variform.compile(SMOL, targets="x86-64-v2,x86-64-v3,vulkan", precision="int4")
    expected = variform.Generator(module).logits(PROMPT)
    without_fma = variform.Generator(module, variant="x86-64-v2").logits(PROMPT)
    rounding = relative_error(without_fma, expected)
    for kind in KINDS:
        found = variform.Generator(module, device=device_name(kind)).logits(PROMPT)
        assert relative_error(found, expected) < 2 * rounding < 0.1
