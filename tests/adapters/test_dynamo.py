import pytest

import variform
from tests.support.pytorch import assert_close, import_torch
from variform.runtime.model import Model


@pytest.fixture
def torch():
    torch = import_torch()
    torch.manual_seed(0)
    torch.compiler.reset()
    return torch


@pytest.fixture
def calls(monkeypatch):
    """Each call of compiled code: the model, its inputs and its outputs."""
    made, run = [], Model.run

    def record(model, inputs):
        made.append((model, list(inputs.values()), run(model, inputs)))
        return made[-1][-1]

    monkeypatch.setattr(Model, "run", record)
    return made


def test_changing_batch_sizes_without_copies(torch, calls):
    module = torch.nn.Sequential(torch.nn.Linear(6, 4), torch.nn.Tanh()).eval()
    compiled = torch.compile(module, backend="variform")
    for size in (2, 3, 8, 5):
        x = torch.randn(size, 6)
        with torch.no_grad():
            y = compiled(x)
        assert_close(y, module(x))
        _, (given,), outputs = calls[-1]
        assert given.ctypes.data == x.data_ptr()
        assert [array.ctypes.data for array in outputs.values()] == [y.data_ptr()]
    assert len({model for model, _, _ in calls}) == 2


def test_new_weights_are_noticed_and_gradients_refused(torch, calls):
    module, other, x = torch.nn.Linear(6, 4), torch.nn.Linear(6, 4), torch.randn(2, 6)
    apply = torch.compile(lambda layer: layer(x), backend="variform")
    changes = [
        lambda: None,
        lambda: module.weight.data.mul_(2),
        lambda: module.load_state_dict(other.state_dict()),
        lambda: setattr(module.bias, "data", torch.randn(4)),
        lambda: torch.nn.init.normal_(module.weight),
        lambda: torch.nn.init.normal_(module.weight),
    ]
    for change in changes:
        change()
        assert_close(apply(module).detach(), module(x))
    assert_close(apply(other).detach(), other(x))
    assert [len(inputs) for _, inputs, _ in calls] == [1, 1, 1, 1, 3, 3, 3]
    with pytest.raises(variform.Error, match="for inference and gives no gradients"):
        (apply(module) + module(x)).sum().backward()


def test_updates_in_place_and_numbers(torch, calls):
    def step(state, x, count, scale):
        state.add_(x * scale)
        return (
            state[1:],
            x.sum() + count * torch.tensor([1.0, 2.0]),
            x.shape[0] * 2,
            x.to(torch.bfloat16),
        )

    compiled = torch.compile(step, backend="variform", dynamic=True)
    for size, count, scale in ((3, 4, 0.5), (6, 9, 0.25)):
        ours, theirs, x = torch.ones(size), torch.ones(size), torch.randn(size)
        actual = compiled(ours, x, count, scale)
        torch.testing.assert_close(actual, step(theirs, x, count, scale))
        torch.testing.assert_close(ours, theirs)
        assert actual[0].data_ptr() == ours[1:].data_ptr()
    assert len(calls) == 2


def test_batch_normalization_in_training_mode(torch):
    ours, theirs, x = torch.nn.BatchNorm1d(4), torch.nn.BatchNorm1d(4), torch.randn(5, 4)
    assert_close(torch.compile(ours, backend="variform")(x).detach(), theirs(x))
    assert_close(ours.running_var, theirs.running_var)


@pytest.mark.slow
def test_the_fast_paths_of_transformer_layers(torch):
    first, second = (
        torch.nn.TransformerEncoderLayer(16, 2, 24, batch_first=True, **options).eval()
        for options in ({}, {"activation": "gelu", "norm_first": True})
    )
    padding = torch.arange(5) >= torch.tensor([[5], [3]])
    future = torch.ones(5, 5, dtype=torch.bool).triu(1)

    def encode(x):
        x = second(first(x, src_key_padding_mask=padding), src_mask=future)
        return x, *first.self_attn(x, x, x), first.self_attn(x, x, x, padding, False)[0]

    with torch.no_grad():
        x = torch.randn(2, 5, 16)
        actual = torch.compile(encode, backend="variform")(x)
        torch.testing.assert_close(actual, encode(x), rtol=1e-4, atol=1e-5)


def test_an_unknown_option(torch):
    compiled = torch.compile(lambda x: x + 1, backend="variform", options={"fast": True})
    with pytest.raises(Exception, match="unknown option 'fast'"):
        compiled(torch.ones(2))


def test_modes(torch):
    compiled = torch.compile(lambda x: x + 1, backend="variform", mode="max-autotune")
    assert compiled(torch.ones(2)).tolist() == [2, 2]
    with pytest.raises(Exception, match="unknown mode 'fastest'; choose from default"):
        torch.compile(lambda x: x + 2, backend="variform", mode="fastest")(torch.ones(2))
