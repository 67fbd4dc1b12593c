"""Selections, scans and scatters: the CPU's procedures against the reference's parallel forms."""

import numpy as np
import pytest

import variform
from tests.support.cpus import RUNNABLE
from tests.support.emulators import EmulatedArm
from tests.support.onnx_models import parse_model, run_module, run_onnxruntime
from tests.support.seeds import slow
from tests.support.vulkan import device_name
from variform.compiler import Options, compile_to
from variform.dialects.func import FuncOp
from variform.format import Archive
from variform.frontends.onnx import import_onnx
from variform.reference import run_function

pytestmark = pytest.mark.usefixtures("checking_mode")

LENGTHS = 0, 1, 17, 95, 129, 700, 9000
ARM = EmulatedArm()


def numbers(random, shape, dtype=np.float32):
    """Spread out, or with many ties, or in order. Floats include NaN, infinities and both zeros."""
    kind, dtype = random.integers(3), np.dtype(dtype)
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        x = random.integers(limits.min, limits.max, shape, dtype, endpoint=True)
        x = x % 5 if kind == 1 else x
    else:
        x = (random.standard_normal(shape) * 3).astype(dtype)
        x = x.round() if kind == 1 else x
        odd = random.choice(np.array([np.nan, np.inf, -np.inf, -0.0, 0.0], dtype), shape)
        x = np.where(random.random(shape) < 0.02, odd, x)
    return np.sort(x) if kind == 2 else x


def top_k(dtype, largest):
    name = {"float32": "float", "float64": "double"}.get(dtype, dtype)

    def inputs(random, n):
        for k in {0, min(n, 1), min(n, 5), n // 7, n}:
            yield numbers(random, (3, n), dtype), np.array([k])

    text = f"g ({name}[r, n] x, int64[1] k) => (v, i) {{ v, i = TopK<largest = {largest}>(x, k) }}"
    return text, inputs


def fixed_top_k(random, n):
    yield (numbers(random, (300, n % 5)),)


def masks(random, n):
    for share in 0, 0.01, 0.6, 1:
        yield (random.random((3, n)) < share,)


def scans(random, n):
    for shape in (2, n, 1), (2, n % 50, 300), (n % 3, 5, n % 40):
        yield random.integers(-9, 9, shape).astype(np.float32), numbers(random, shape, np.int32)


def scattered_elements(random, n):
    rows = max(1, n // 4)
    yield (
        numbers(random, (rows, 3)),
        random.integers(-rows, rows, (n % 800, 3)),
        numbers(random, (n % 800, 3)),
    )


def scattered_rows(random, n):
    for width in 0, 1, 33, 300:
        x, updates = (numbers(random, (rows, width)) for rows in (9, n % 200))
        yield x, random.integers(-9, 9, (n % 200, 1)), updates


def boxes(random, n):
    n %= 24  # The reference takes long for each box.
    for most, overlap, least in (n, 0.3, -np.inf), (5, 0.0, 0.5), (0, 0.5, 0.0), (n, 1.0, 4.0):
        corners = random.integers(0, 12 + n // 10, (2, n, 4)).astype(np.float32)
        corners[random.random((2, n, 4)) < 0.005] = np.nan
        limits = np.array([most]), np.float32([overlap]), np.float32([least])
        yield corners, numbers(random, (2, 3, n)), *limits


def unique(random, n):
    yield (numbers(random, n),)


def unique_rows(random, n):
    for width in 0, 3:
        yield (random.integers(-1, 2, (n % 60, width)),)


SCATTERS = (
    'a = {0}(x, i, u) b = {0}<reduction = "add">(x, i, u) c = {0}<reduction = "max">(x, i, u)'
)
SUPPRESSION = """g (float[b, n, 4] boxes, float[b, c, n] scores, int64[1] most, float[1] overlap,
    float[1] least) => (y) {{
    y = NonMaxSuppression<center_point_box = {}>(boxes, scores, most, overlap, least)
}}"""
CASES = {
    "top k": top_k("float32", 1),
    "least k of int64": top_k("int64", 0),
    "top k of uint32": top_k("uint32", 1),
    "least k of uint8": top_k("uint8", 0),
    "top k of float16": top_k("float16", 1),
    "top k of float64": top_k("float64", 1),
    "top k down an axis": (
        "g (float[300, c] x) => (v, i) { v, i = TopK<axis = 0>(x, seven) }",
        fixed_top_k,
    ),
    "masks": (
        """g (bool[r, n] m) => (at, kept) {
            at = NonZero(m)
            flat = Reshape(m, all)
            kept = Compress(m, flat)
        }""",
        masks,
    ),
    "scans": (
        """g (float[a, b, c] x, int32[a, b, c] i) => (sums, last, products) {
            sums = CumSum<reverse = 1, exclusive = 1>(x, one)
            last = CumSum(x, two)
            products = CumSum(i, one)
        }""",
        scans,
    ),
    "scattered elements": (
        "g (float[r, 3] x, int64[n, 3] i, float[n, 3] u) => (a, b, c) "
        f"{{ {SCATTERS.format('ScatterElements')} }}",
        scattered_elements,
    ),
    "scattered rows": (
        "g (float[9, w] x, int64[n, 1] i, float[n, w] u) => (a, b, c) "
        f"{{ {SCATTERS.format('ScatterND')} }}",
        scattered_rows,
    ),
    "suppression": (SUPPRESSION.format(0), boxes),
    "suppression by centers": (SUPPRESSION.format(1), boxes),
    "unique": ("g (float[n] x) => (a, b, c, d) { a, b, c, d = Unique(x) }", unique),
    "unique rows": (
        "g (int64[n, w] x) => (a, b, c, d) { a, b, c, d = Unique<axis = 0>(x) }",
        unique_rows,
    ),
    "unique, unsorted": (
        "g (float[n] x) => (a, b, c, d) { a, b, c, d = Unique<sorted = 0>(x) }",
        unique,
    ),
}
QUICK = "top k", "least k of int64", "masks", "scans", "scattered rows", "suppression", "unique"
QUICK += ("unique rows",)


def model_of(name):
    constants = {"one": np.int64(1), "two": np.int64(2), "seven": [7], "all": [-1]}
    text = CASES[name][0]
    return parse_model(
        text, **{key: value for key, value in constants.items() if f" {key})" in text}
    )


def samples(name, model, lengths=LENGTHS):
    random, names = np.random.default_rng(0), [each.name for each in model.graph.input]
    for length in lengths:
        for arrays in CASES[name][1](random, length):
            yield dict(zip(names, arrays, strict=True))


def check(name, runners, lengths=LENGTHS):
    model = model_of(name)
    imported = import_onnx(model)
    for inputs in samples(name, model, lengths):
        expected = run_module(imported, inputs)
        for run in runners:
            for actual, wanted in zip(run(inputs).values(), expected, strict=True):
                np.testing.assert_array_equal(actual, wanted, strict=True)


@pytest.mark.parametrize("name", [*QUICK, *slow(*(name for name in CASES if name not in QUICK))])
def test_on_this_cpu(name):
    module = variform.compile(model_of(name), targets="host")
    (variant,) = Archive(module).manifest["variants"]
    exports = Archive(module).read_json(variant["exports"])["exports"]
    assert "procedure" in {export["details"]["schedule"] for export in exports}
    check(name, [variform.load(module, threads=3).run])


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_on_every_target(name):
    module = variform.compile(model_of(name), targets=[*RUNNABLE, "aarch64", "vulkan"])
    check(name, [variform.load(module, variant=variant).run for variant in RUNNABLE])
    check(name, [lambda inputs: ARM.run(module, "aarch64", inputs)], (0, 17, 700))
    check(name, [variform.load(module, device=device_name("lavapipe")).run], (0, 17, 129))


@pytest.mark.parametrize("name", ["top k", "suppression"])
def test_the_reference_runs_procedures_too(name):
    root = compile_to(model_of(name), "dispatch", None, Options("host"))
    main = next(op for op in root.find_all(FuncOp) if op.sym_name == "main")

    def run(inputs):
        return dict(enumerate(run_function(main, list(inputs.values()))))

    check(name, [run], (0, 9))


def test_many_boxes_are_suppressed_as_onnx_runtime_does():
    model, random = model_of("suppression"), np.random.default_rng(0)
    run = variform.load(variform.compile(model, targets="host")).run
    for count, most, least in (150, 150, -9), (3000, 3000, 0), (3000, 10, -9), (3000, 100, 2.5):
        starts = random.integers(0, 300, (2, count, 2))
        corners = np.concatenate([starts, starts + random.integers(0, 40, starts.shape)], 2)
        inputs = {
            "boxes": corners.astype(np.float32),
            "scores": random.standard_normal((2, 3, count), np.float32).round(2),
            "most": np.array([most]),
            "overlap": np.float32([0.31]),
            "least": np.float32([least]),
        }
        np.testing.assert_array_equal(run(inputs)["y"], run_onnxruntime(model, inputs)[0])


def test_a_long_sum_keeps_its_digits():
    model = parse_model("g (float[n] x) => (y) { y = CumSum(x, zero) }", zero=np.int64(0))
    x = np.full(1_000_000, 0.1, np.float32)
    actual = variform.load(variform.compile(model, targets="host"))(x)
    np.testing.assert_allclose(actual, np.cumsum(x, dtype=np.float64), rtol=1e-7)
