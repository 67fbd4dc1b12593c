"""One default module of a published model, on Vulkan devices with and without wide types."""

import pytest

import variform
from benchmarks import contenders
from benchmarks.cases import CASES, relative_error
from benchmarks.models import model_path
from tests.support.vulkan import device_name

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("validated")]


@pytest.mark.parametrize(
    ("name", "on_lavapipe"),
    [
        ("minilm-3x37", "vulkan-native"),
        ("resnet50", "vulkan-base"),
        # Its embedding is larger than lavapipe's storage buffer range.
        ("gpt2-token", "vulkan-native"),
    ],
)
def test_matches_onnx_runtime(name, on_lavapipe):
    path, inputs = model_path(CASES[name].model), CASES[name].inputs()
    module, expected = variform.compile(path), contenders.load_onnxruntime(path, 2)(inputs)
    for kind, variant in (("lavapipe", on_lavapipe), ("swiftshader", "vulkan-base")):
        model = variform.load(module, device=device_name(kind))
        assert model.variant == variant
        assert relative_error(list(model.run(inputs).values()), expected) < 1e-4
