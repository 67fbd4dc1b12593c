"""The target `web`: its variants, its linker, and its kernels' answers in Node."""

import re

import numpy as np
import pytest

import variform
from tests.reliability.graphs import check_seed
from tests.support import web
from tests.support.host_programs import manifest_of
from tests.support.modules import sample_inputs, sample_model, sample_module
from tests.support.onnx_models import assert_same_outputs, parse_model
from tests.support.seeds import seeds, slow
from variform.codegen.llvm.executor import link_for
from variform.codegen.llvm.machine import compile_object
from variform.codegen.llvm.targets import WEB
from variform.codegen.llvm.variant import CpuVariant
from variform.compiler import address_space
from variform.compiler.targets import default_targets
from variform.format import WEIGHTS, Archive
from variform.runtime.variants import variants_of


def conditions(module):
    return {each.name: each.terms() for each in variants_of(Archive(module))}


def test_it_is_built_only_when_named_and_shares_the_weights():
    assert "web" not in [target.name for target in default_targets()]
    both, alone = (Archive(sample_module(targets)) for targets in ("host,web", "host"))
    assert both.read(WEIGHTS) == alone.read(WEIGHTS)
    with pytest.raises(
        variform.DeviceError, match="runs flat-wasm32 code\nCompile it with --target"
    ):
        variform.load(sample_module("web"))


def test_a_variant_needs_what_its_code_uses():
    assert conditions(sample_module("web")) == {
        name: ["simd128", *name.split("+")[1:]] for name in web.VARIANTS
    }
    for text in "int32[n] x) => (y) { y = Mul(x, x) }", "float[n] x) => (y) { y = Add(x, x) }":
        module = variform.compile(parse_model(f"g ({text}"), targets="web")
        assert list(conditions(module)) == ["web+atomics", "web"]
    rows = manifest_of(sample_module("web"))["hosts"]["flat-wasm32"]["variants"]
    assert rows[0]["functions"] == rows[1]["functions"]


def test_no_relaxed_instruction_is_free_to_change_an_answer(monkeypatch):
    """LLVM could choose others for these, whose answers differ for NaNs or large bytes."""
    text = """g (float[n, 64] x, uint8[n, 64] u, int8[n, 64] s) => (a, b, c, d, e, f, g) {
        t = Tanh(x)
        a = Max(x, t)
        b = ReduceMin(t)
        c = Cast<to = 6>(t)
        sums = MatMulInteger(u, w)
        wide = Cast<to = 1>(sums)
        d = Erf(wide)
        less = Less(x, t)
        e = Where(less, x, t)
        f = Relu(t)
        g = MatMulInteger(s, w)
    }"""
    listings, compile_kernel = [], CpuVariant.compile_kernel

    def watched(variant, kernel, script):
        listings.append(variant.assembly(kernel))
        return compile_kernel(variant, kernel, script)

    monkeypatch.setattr(CpuVariant, "compile_kernel", watched)
    monkeypatch.setenv("VARIFORM_THREADS", "1")
    weights = np.random.default_rng(0).integers(-128, 128, (64, 32), np.int8)
    variform.compile(parse_model(text, w=weights), targets="web", cache=False)
    assert set(re.findall(r"\.relaxed_(\w+)", "".join(listings))) == {"madd"}


@pytest.mark.parametrize("variant", ["web+relaxed-simd", "web"])
def test_nans_pass_through_extremes(variant):
    text = """g (float[n, 8] x0, float[n, 8] x1) => (a, b, c, d) {
        t = Tanh(x0)
        a = Clip(t, low, high)
        b = Max(t, x1)
        c = Min(x1, t)
        d = ReduceMax(t, axes)
    }"""
    model = parse_model(text, low=np.float32(-0.5), high=np.float32(0.5), axes=[1])
    x, y = np.random.default_rng(0).choice(np.float32([-2, 0, 3, 1, 5, np.nan]), (2, 30, 8))
    t, module = np.tanh(x), variform.compile(model, targets="web")
    expected = np.clip(t, -0.5, 0.5), np.maximum(t, y), np.minimum(t, y), t.max(1, keepdims=True)
    for actual, wanted in zip(web.load(module, variant=variant)(x, y), expected, strict=True):
        np.testing.assert_allclose(actual, wanted, 1e-6)


@np.errstate(all="ignore")
def test_every_half_converts_exactly_and_ties_round_to_even():
    text = """g (float16[n] x0, float[m] x1, double[m] x2) => (a, b, c, d) {
        a = Cast<to = 1>(x0)
        b = Cast<to = 11>(x0)
        c = Cast<to = 10>(x1)
        d = Cast<to = 10>(x2)
    }"""
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    ties = (halves[1:].astype(np.float64) + halves[:-1]) / 2
    ties = np.append(ties, [65520, -65520, 1e30, np.inf, 1e-40, -0.0])
    wide = [
        np.concatenate([np.nextafter(x, -np.inf), x, np.nextafter(x, np.inf)])
        for x in (ties.astype(np.float32), ties)
    ]
    results = web.load(variform.compile(parse_model(text), targets="web"))(halves, *wide)
    for actual, source in zip(results, [halves, halves, *wide], strict=True):
        expected = source.astype(actual.dtype)
        np.testing.assert_array_equal(actual, expected)
        assert (np.signbit(actual) == np.signbit(expected))[expected == expected].all()


def test_products_of_the_largest_bytes_are_exact():
    random = np.random.default_rng(0)
    w, x = random.choice(np.int8([-128, 127]), (68, 37)), random.choice(np.uint8([0, 255]), (7, 68))
    model = parse_model("g (uint8[n, 68] x0) => (y) { y = MatMulInteger(x0, w) }", w=w)
    (y,) = web.load(variform.compile(model, targets="web"))(x)
    np.testing.assert_array_equal(y, x.astype(np.int32) @ w)


@pytest.mark.parametrize("precision", ["int8", "int4", *slow("f16", "bf16")])
def test_a_narrow_build_agrees_with_the_cpus(precision):
    random = np.random.default_rng(0)
    w, x = (random.standard_normal(shape, np.float32) for shape in ((256, 272), (7, 256)))
    model = parse_model("g (float[n, 256] x0) => (y) { y = MatMul(x0, w) }", w=w)
    module = variform.compile(model, targets="host,web", precision=precision)
    assert precision == "f16" or len(Archive(module).read(WEIGHTS)) < 0.6 * w.nbytes
    for rows, variant in (x, "web"), (x, "web+relaxed-simd"), (x[:1], "web+relaxed-simd"):
        outputs = web.load(module, variant=variant)(rows)
        assert_same_outputs(outputs, [variform.load(module)(rows)], 1e-4, 1e-4)


@pytest.mark.parametrize("seed", seeds(1, 300))
def test_random_graphs(seed):
    assert check_seed(seed, ["web"]) == "agrees"


def test_a_model_that_cannot_fit_is_refused(monkeypatch):
    text = "g (float[30000, 1] a, float[1, 40000] b) => (y) { y = Add(a, b) }"
    with pytest.raises(variform.CompileError, match="4,800,280,000 for a call; try smaller inputs"):
        variform.compile(parse_model(text), targets="web")
    monkeypatch.setattr(address_space, "_MOST_BYTES", 20_000)
    with pytest.raises(variform.CompileError, match="for its weights .* try a lower --precision"):
        variform.compile(sample_model(), targets="web")
    assert variform.load(variform.compile(sample_model(), targets="host")).run(sample_inputs())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("declare void @g() define void @f() { call void @g() ret void }", "calls 'g', which no"),
        (
            "declare void @loader() define void @f() { call void @loader() ret void }",
            "another type",
        ),
        ("@x = hidden global i32 1 define ptr @f() { ret ptr @x }", "writable data"),
        ("define hidden ptr @f() { ret ptr @f }", "unsupported relocation"),
    ],
)
def test_what_the_linker_cannot_place_is_an_error(text, message):
    with pytest.raises(variform.CompileError, match=message):
        link_for(WEB, [compile_object(text, WEB)])
