"""What a Vulkan device can do at best, by the timestamps of two generated kernels."""

import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

import variform
from benchmarks.gpu.workloads import parse, uploaded

_CHAINS, _LINKS = 4, 128
_TRIES = 5


class Peaks(NamedTuple):
    flops: float
    bytes_a_second: float

    def bandwidth(self, size):
        return self.bytes_a_second


def _multiply_adds(count):
    """Chains that don't wait for each other, and that no driver may shorten."""
    lines = [f"%v0_{chain} = arith.constant {chain + 1}.0 : f32" for chain in range(_CHAINS)]
    for link in range(_LINKS):
        lines += [f"%v{link + 1}_{n} = math.fma %v{link}_{n}, %x, %x : f32" for n in range(_CHAINS)]
    total = f"%v{_LINKS}_0"
    for chain in range(1, _CHAINS):
        lines.append(f"%sum{chain} = arith.addf {total}, %v{_LINKS}_{chain} : f32")
        total = f"%sum{chain}"
    type, body = f"tensor<{count}xf32>", "\n".join(lines)
    return f"""func.func @main(%input: {type}) -> {type} {{
      %empty = tensor.empty() : {type}
      %result = linalg.generic {{
          indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>],
          iterator_types = ["parallel"]}} ins(%input : {type}) outs(%empty : {type}) {{
        ^bb0(%x: f32, %old: f32):
          {body}
          linalg.yield {total} : f32
      }} -> {type}
      return %result : {type}
    }}"""


def _least_seconds(source, count, device):
    model = variform.load(variform.compile(source, targets="vulkan"), device=device)
    inputs = {
        model.inputs[0].name: uploaded(np.random.default_rng(0).random(count, np.float32), device)
    }
    return min(max(item.seconds for item in model.profile(inputs)) for _ in range(_TRIES))


def measure(device, is_small):
    """The large buffers are 128 MiB, which no cache holds and every device can bind."""
    count = 1 << (18 if is_small else 25)
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "chains.mlir")).write_text(_multiply_adds(count))
        flops = 2 * _CHAINS * _LINKS * count / _least_seconds(path, count, device)
    negation = parse(f"negate (float[{count}] x) => (float[{count}] y) {{ y = Neg(x) }}")
    return Peaks(flops, 8 * count / _least_seconds(negation, count, device))
