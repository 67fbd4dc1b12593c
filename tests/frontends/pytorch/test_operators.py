"""Operators that torch's ONNX exporter gets wrong, and whole models of `transformers`."""

import pytest

import variform
from tests.support.pytorch import assert_close, assert_like_eager, import_package, import_torch


@pytest.fixture
def torch():
    torch = import_torch()
    torch.manual_seed(0)
    torch.compiler.reset()
    return torch


def check_both_ways(torch, function, *inputs):
    class Call(torch.nn.Module):
        def forward(self, *inputs):
            return function(*inputs)

    assert_like_eager(function, inputs)
    model = variform.load(variform.compile(Call().eval(), inputs, targets="host"))
    for actual, expected in zip(model(*inputs), function(*inputs), strict=True):
        assert_close(actual, expected)


def test_attention_with_masked_rows_and_fewer_key_heads(torch):
    attend = torch.nn.functional.scaled_dot_product_attention

    def attention(query, key, mask):
        bias = torch.zeros(mask.shape).masked_fill(~mask, -torch.inf)
        return (
            attend(query, query, query, attn_mask=mask),
            attend(query[0], query[0], query[0], attn_mask=bias),
            attend(query, key, key, is_causal=True, enable_gqa=True),
        )

    mask = torch.ones(4, 4, dtype=torch.bool).tril() & (torch.arange(4) > 0)
    check_both_ways(torch, attention, torch.randn(1, 6, 4, 8), torch.randn(1, 2, 4, 8), mask)


def test_options_that_change_the_answer(torch):
    def options(x, index):
        flat = x.flatten()
        return (
            torch.nn.functional.avg_pool2d(x, 2, divisor_override=3, ceil_mode=True),
            flat[:4].scatter_reduce(0, index, flat, "mean"),
            flat[:4].scatter_reduce(0, index, flat, "mean", include_self=False),
            torch.linspace(-3.5, 4.3, 50, dtype=torch.int64),
            (8.0**index).log2().floor(),
        )

    check_both_ways(torch, options, torch.randn(1, 1, 3, 3), torch.tensor([0, 0, 1, 3, 0]))


def test_a_refusal_names_the_operator_and_the_layer(torch):
    class Factor(torch.nn.Module):
        def forward(self, x):
            return torch.linalg.qr(x).R

    module, x = torch.nn.Sequential(Factor()).eval(), torch.eye(2)
    with pytest.raises(variform.CompileError, match="linalg_qr is not supported; it is used in 0"):
        variform.compile(module, x)
    with pytest.raises(variform.CompileError, match="linalg_qr is not supported"):
        torch.compile(module, backend="variform")(x)


@pytest.mark.parametrize(
    "route", ["torch.compile", pytest.param("variform.compile", marks=pytest.mark.slow)]
)
def test_a_left_padded_llama_batch(torch, route, tmp_path):
    transformers = import_package("transformers")
    sizes = {"hidden_size": 32, "intermediate_size": 32, "vocab_size": 32, "num_hidden_layers": 1}
    config = transformers.LlamaConfig(**sizes, num_attention_heads=2, num_key_value_heads=1)
    module = transformers.LlamaForCausalLM(config).eval()
    mask = (torch.arange(20) >= torch.tensor([[0], [3]])).long()
    inputs = {"input_ids": torch.randint(32, (2, 20)), "attention_mask": mask}
    with torch.no_grad():
        logits, cache = module(**inputs).values()
        if route == "torch.compile":
            compiled = torch.compile(module, backend="variform", fullgraph=True)
            assert_close(compiled(**inputs).logits, logits)
            return
    compiled = variform.compile(module, inputs, targets="host", dump_dir=tmp_path)
    expected = [logits, cache.layers[0].keys, cache.layers[0].values]
    for actual, wanted in zip(variform.load(compiled).run(inputs).values(), expected, strict=True):
        assert_close(actual, wanted)
    assert "@attention_" in (tmp_path / "3-dispatch.mlir").read_text()
