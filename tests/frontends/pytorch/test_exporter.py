import sys
from types import SimpleNamespace

import pytest

import variform
from tests.support.onnx_models import parse_model
from tests.support.pytorch import assert_close, import_torch


@pytest.fixture
def torch():
    torch = import_torch()
    torch.manual_seed(0)
    return torch


def test_a_module_with_names_and_dynamic_shapes(torch):
    class Scorer(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(5, 3)

        def forward(self, left, right):
            return {"scores": self.layer(left - 2 * right), "more": (None, left)}

    module, example, batch = Scorer().eval(), torch.randn(2, 5), torch.export.Dim("batch")
    compiled = variform.compile(
        module, (example, example), dynamic_shapes=({0: batch}, {0: batch}), targets="host"
    )
    model = variform.load(compiled)
    assert list(map(str, model.inputs)) == ["left: float32[batch, 5]", "right: float32[batch, 5]"]
    for size in (1, 7):
        left, right = torch.randn(2, size, 5)
        outputs = model.run({"left": left, "right": right})
        assert list(outputs) == ["scores", "more.1"]
        assert_close(outputs["scores"], module(left, right)["scores"])
        assert_close(outputs["more.1"], left)


def test_a_program_and_its_file_keep_their_limits(torch, tmp_path):
    class Branching(torch.nn.Module):
        def forward(self, x):
            return x + 1 if 4 <= x.shape[0] <= 9 else x - 1

    rows = torch.export.Dim("rows", min=4, max=9)
    program = torch.export.export(Branching(), (torch.ones(5),), dynamic_shapes=({0: rows},))
    torch.export.save(program, tmp_path / "model.pt2")
    for source in (program, tmp_path / "model.pt2"):
        model = variform.load(variform.compile(source, targets="host"))
        assert model.run({"x": torch.ones(9)})["output"].tolist() == [2] * 9
        for size, words in ((3, "at least 4"), (10, "at most 9")):
            with pytest.raises(variform.InputError, match=f"input 'x' was exported as {words}"):
                model(torch.ones(size))


def test_a_result_that_holds_a_cache(torch):
    class Decoder(torch.nn.Module):
        def forward(self, x):
            cache = SimpleNamespace(layers=[SimpleNamespace(keys=x + 1, device=x.device)], _own=x)
            cache.layers[0].owner = cache
            return {"logits": x * 2, "cache": cache}

    module, x = Decoder().eval(), torch.arange(3.0)
    outputs = variform.load(variform.compile(module, x, targets="host")).run({"x": x})
    assert {name: array.tolist() for name, array in outputs.items()} == {
        "logits": [0, 2, 4],
        "cache.layers.0.keys": [1, 2, 3],
    }
    assert isinstance(module(x)["cache"], SimpleNamespace)


def test_the_token_that_orders_effects_is_no_output(torch):
    class Inverse(torch.nn.Module):
        def forward(self, x):
            return torch.linalg.inv(x)

    model = variform.load(variform.compile(Inverse().eval(), torch.ones(0, 0), targets="host"))
    assert [(each.name, each.shape) for each in model.outputs] == [("output", (0, 0))]


def test_state_is_refused(torch):
    class Counter(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(2))

        def forward(self, x):
            return self.total.add_(x) * 2

    with pytest.raises(variform.CompileError, match="updates 'total' in place"):
        variform.compile(Counter().eval(), torch.ones(2))


def test_mistakes_get_a_message(torch, tmp_path):
    layer = torch.nn.Linear(2, 2).eval()
    (tmp_path / "broken.pt2").write_bytes(b"not a zip")
    for arguments, message in [
        ((layer,), "needs example inputs"),
        ((layer, torch.ones(3)), "torch can't export the model: .*reduction dim"),
        ((tmp_path / "absent.pt2",), "absent.pt2: can't be read"),
        ((tmp_path / "broken.pt2",), "broken.pt2: torch.export.load can't read it"),
    ]:
        with pytest.raises(variform.CompileError, match=message):
            variform.compile(*arguments)
    model = parse_model("g (float[2] x) => (float[2] y) { y = Relu(x) }")
    with pytest.raises(variform.CompileError, match="only a PyTorch module takes"):
        variform.compile(model, dynamic_shapes={})


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    with pytest.raises(variform.CompileError, match="onnxscript: install Variform's extra 'torch'"):
        variform.compile("model.pt2")
