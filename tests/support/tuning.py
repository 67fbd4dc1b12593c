"""A small model, a small search space, and a variant whose candidates misbehave on request."""

import os
import sqlite3
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np

from tests.support.onnx_models import parse_model
from variform.codegen.llvm.machine import compile_object
from variform.codegen.llvm.variant import CpuVariant
from variform.compiler.targets import Target, host_target
from variform.errors import CompileError
from variform.transforms.schedule.choices import fill_choices

# The first alternative is scalar code, so the second one wins on however busy a machine.
SCHEDULE = """
!op = !transform.any_op
!int = !transform.param<i64>
module attributes {transform.with_named_sequence, variform.family = "contraction"} {
  transform.named_sequence @__transform_main(%kernel: !op {transform.readonly}) {
    %root = transform.variform.match_root %kernel : (!op) -> !op
    transform.tune.alternatives<"vectors"> {
      %element, %loops = transform.variform.tile_and_fuse %root tile_sizes [1] : (!op) -> (!op, !op)
    }, {
      %height = transform.tune.knob<"height"> options = HEIGHTS -> !int
      %fault = transform.tune.knob<"fault"> options = FAULTS -> !int
      %tile, %loops = transform.variform.tile_and_fuse %root tile_sizes [%height, 16]
          : (!op, !int) -> (!op, !op)
      %ops = transform.structured.match ops{["linalg.generic"]} in %kernel : (!op) -> !op
      transform.variform.vectorize %ops : (!op) -> ()
    }
    transform.yield
  }
}
"""
TRAP, HANG, NO_WORK, COMPILER_CRASH, INAPPLICABLE, NOTHING = range(1, 7)
_BODIES = {
    TRAP: "  store volatile i32 0, ptr null\n  ret i32 0",
    HANG: "  br label %again\nagain:\n  fence seq_cst\n  br label %again",
    NO_WORK: "  ret i32 0",
}


def write_schedule(path, heights=(1, 2, 4), faults=(0,)):
    text = SCHEDULE.replace("HEIGHTS", str(list(heights))).replace("FAULTS", str(list(faults)))
    path.write_text(text)
    return path


def dense_layer(rows=64, tail="y = Relu(p)"):
    weights = np.random.default_rng(0).standard_normal((256, 128), np.float32)
    signature = f"g (float[{rows}, 256] x) => (float[{rows}, 128] y)"
    return parse_model(f"{signature} {{ p = MatMul(x, w) {tail} }}", w=weights)


def read_rows(database, query):
    with closing(sqlite3.connect(database, timeout=30)) as connection, connection:
        return connection.execute(query).fetchall()


@dataclass(frozen=True)
class FaultyVariant(CpuVariant):
    def compile_kernel(self, kernel, script=None):
        fault = fill_choices(script, {}).get("fault") if script else None
        if fault == COMPILER_CRASH:
            os.abort()
        if fault == INAPPLICABLE:
            raise CompileError("this schedule doesn't apply")
        name, compiled = kernel.sym_name, super().compile_kernel(kernel, script)
        if fault not in _BODIES:
            return compiled
        text = f"define i32 @{name}(ptr, ptr, i64, i64, ptr) {{\n{_BODIES[fault]}\n}}"
        return replace(compiled, code=compile_object(text, self.target))


def faulty_targets():
    return [Target(host_target().name, [FaultyVariant(host_target())])]
