"""Which variant real GPUs take, whether it fits them, and what AMD's compiler makes of it."""

import json
import os
import re
import struct
import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import variform
from tests.support.onnx_models import parse_model
from tests.support.oracles import TOOLS, missing
from tests.support.real_gpus import GPUS
from tools.sample_models import SAMPLES
from variform.format import Archive
from variform.runtime import upgrading
from variform.runtime.variants import variants_of
from variform.runtime.vulkan import abi

ROOT = Path(__file__).parents[3]
LAYER = """g (int64[b, n] ids) => (y) {
    e = Gather(table, ids)  x = LayerNormalization(e, gain)
    p = MatMul(x, w)  q = Add(p, bias)  y = Softmax(q)
}"""
CONVOLUTION = """g (float[1, 64, 28, 28] x) => (y) {
    r = Relu(x)  c = Conv<pads = [1, 1, 1, 1]>(r, w)  y = Relu(c)
}"""
SQUARES = "g ({0}[4096, 4096] a, {0}[4096, 4096] b) => (c) {{ c = MatMul(a, b) }}"


def weights(**shapes):
    random = np.random.default_rng(0)
    return {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}


MODELS = {
    "layer": lambda: parse_model(
        LAYER, **weights(table=(9, 384), gain=384, w=(384, 1536), bias=1536)
    ),
    "convolution": lambda: parse_model(CONVOLUTION, **weights(w=(128, 64, 3, 3))),
    "matmul": lambda: parse_model(SQUARES.format("float")),
    "half-matmul": lambda: parse_model(SQUARES.format("float16")),
    **SAMPLES,
}


@cache
def module(name):
    model, _, precision = name.partition(" in ")
    return variform.compile(MODELS[model](), targets="vulkan", precision=precision or "f32")


def chosen(name, device):
    archive = Archive(module(name))
    return archive, next(v for v in variants_of(archive, "vulkan") if not v.lacks(device))


# In the order of `GPUS`.
MEANT = {
    "layer": "wide64 wide64 wide64 wide64 wide small",
    "half-matmul": "matrix16 matrix16 matrix8x16 wide wide small",
    "layer in int8": "matrix16x32 matrix16 matrix8x16 wide64 wide-dot small",
    "layer in int4": "wide64 wide64 wide64 wide64 wide-dot small",
}


@pytest.mark.parametrize("name", MEANT)
def test_each_gpu_takes_the_variant_meant_for_it(name):
    found = [chosen(name, gpu.device())[1].name for gpu in GPUS.values()]
    assert found == [f"vulkan-{variant}" for variant in MEANT[name].split()]


def needs_of(spirv):
    """A binary's threads, bytes of shared memory and descriptors, from its own instructions."""
    words, position = struct.unpack(f"<{len(spirv) // 4}I", spirv), 5
    sizes, numbers, threads, shared, bindings = {}, {}, 0, 0, set()
    while position < len(words):
        length, opcode = divmod(words[position], 1 << 16)
        match opcode, *words[position + 1 : position + length]:
            case 16, _, 17, x, y, z:  # ExecutionMode LocalSize
                threads = x * y * z
            case 71, _, 33, binding:  # Decorate Binding
                bindings.add(binding)
            case 21 | 22, id, bits, *_:  # TypeInt, TypeFloat
                sizes[id] = bits // 8
            case 43, _, id, number:  # Constant
                numbers[id] = number
            case 23 | 28, id, element, count:  # TypeVector, TypeArray
                sizes[id] = sizes.get(element, 4) * (count if opcode == 23 else numbers[count])
            case (30, id, inner) | (32, id, _, inner):  # TypeStruct, TypePointer
                sizes[id] = sizes.get(inner, 0)
            case 59, pointer, _, 4:  # Variable in Workgroup
                shared += sizes[pointer]
        position += length
    return threads, shared, len(bindings)


@pytest.mark.parametrize(
    "name", [*MEANT, *(pytest.param(name, marks=pytest.mark.slow) for name in SAMPLES)]
)
def test_no_kernel_passes_a_limit(name):
    for gpu in GPUS.values():
        archive, variant = chosen(name, gpu.device())
        code, most_shared = archive.read(variant.code), 0
        for row in upgrading.read_exports(archive, variant.exports)["exports"]:
            export = abi.Export(**row["details"])
            threads, shared, descriptors = needs_of(code[slice(*export.code)])
            assert 0 < threads <= gpu.threads and shared <= gpu.shared_bytes
            assert descriptors <= gpu.descriptors or export.addressed_code
            if size := export.subgroup_size:
                least, most = gpu.subgroups or (gpu.subgroup, gpu.subgroup)
                assert least <= size <= most and threads % size == 0
            most_shared = max(most_shared, shared)
        assert most_shared or variant.name in ("vulkan-small", "vulkan-native", "vulkan-base")


def on_radv(*arguments):
    """Runs Python with RADV as an RX 7900 that is absent. It compiles, and runs nothing."""
    folder, system = TOOLS / "vulkan/radv", Path("/usr/share/vulkan/icd.d")
    driver = next(iter([*folder.glob("icd.json"), *system.glob("radeon_icd*.json")]), None)
    if driver is None:
        missing("RADV is not installed")
    kept = {key: value for key, value in os.environ.items() if not key.startswith("VK_")}
    own = {"VK_DRIVER_FILES": str(driver), "LD_LIBRARY_PATH": str(folder)}
    environment = kept | own | {"RADV_FORCE_FAMILY": "navi31", "MESA_SHADER_CACHE_DISABLE": "1"}
    command = [sys.executable, *arguments]
    done = subprocess.run(command, env=environment, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def facts(hardware):
    answers = sorted((*key, int(value)) for key, value in hardware.answers.items() if value)
    widths = hardware.subnormal_widths, hardware.rounding_widths
    return repr((answers, hardware.limits, hardware.requirable_subgroups, widths))


@cache
def radv_facts():
    imports = f"from {__name__} import facts; from variform.runtime.vulkan import open_devices"
    try:
        found = on_radv("-c", f"{imports}; print(facts(open_devices(None)[0].hardware))")
    except AssertionError:
        found = ""
    if "CooperativeMatrixKHR" not in found:
        missing("RADV is too old to have cooperative matrices")
    return found.strip()


def test_amds_row_is_what_its_driver_says():
    assert facts(GPUS["AMD"].device().hardware) == radv_facts()


# The instruction that does the work, and the least of them for each load from shared memory and
# for each other vector instruction.
HOT = {
    "matmul": ("v_fma", 10, 6),
    "convolution": ("v_fma", 8, 2),
    "layer": ("v_fma", 10, 4),
    "layer in int4": ("v_dot4", 6, 1.5),
    "half-matmul": ("v_wmma_f32", 0.6, 0.2),
    "layer in int8": ("v_wmma_i32", 0.6, 0.15),
}


@pytest.fixture(scope="module")
def compiled_by_radv(tmp_path_factory):
    radv_facts()
    paths = [tmp_path_factory.mktemp("radv") / "module.vfm" for _ in HOT]
    for name, path in zip(HOT, paths, strict=True):
        module(name).save(path)
    printed = on_radv("-m", "tools.kernel_statistics", "--json", *map(str, paths))
    return dict(zip(HOT, map(json.loads, printed.splitlines()), strict=True))


@pytest.mark.parametrize("name", HOT)
def test_no_kernel_spills(compiled_by_radv, name):
    for kernel in compiled_by_radv[name]:
        found = kernel["statistics"]
        assert found["Spilled VGPRs"] == found["Spilled SGPRs"] == found["Scratch size"] == 0
        assert found["Subgroups per SIMD"] >= 4
        # Apple's and Intel's threads have this many registers.
        assert found["Pre-Sched VGPRs"] <= 128 or "v_wmma" in kernel["assembly"]


def loops_with(assembly, instruction):
    """The instructions of each loop that has one of a kind, the shortest first."""
    lines = [line.split(";")[0].strip() for line in assembly.splitlines()]
    labels = {line[:-1]: at for at, line in enumerate(lines) if line.endswith(":")}
    jumps = [(line.split()[-1], at) for at, line in enumerate(lines) if "branch" in line]
    loops = ["\n".join(lines[labels[label] : at]) for label, at in jumps if label in labels]
    return sorted((loop for loop in loops if instruction in loop), key=len)


@pytest.mark.parametrize("name", HOT)
def test_a_products_loop_is_mostly_arithmetic_and_hides_its_loads(compiled_by_radv, name):
    instruction, for_a_load, for_another = HOT[name]
    product = max(compiled_by_radv[name], key=lambda kernel: kernel["statistics"]["LDS size"])
    loops = loops_with(product["assembly"], instruction)
    work = loops[0].count(instruction)
    assert work >= for_a_load * loops[0].count("ds_load")
    assert work >= for_another * (loops[0].count("\nv_") - work)

    chunk = next(loop for loop in loops if "buffer_load" in loop)
    ahead, _, behind = chunk.partition(instruction)
    assert "buffer_load" not in behind
    after_loads = re.split("s_c?branch", ahead.rpartition("buffer_load")[2])[0]
    # The scales of runs are widened as they are loaded, which does wait.
    assert "vmcnt" not in after_loads or "int4" in name
