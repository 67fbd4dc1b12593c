"""Loops, branches and vectors in the spirv dialect, as text and as running code."""

import numpy as np
import pytest

from tests.support.mlir import mlir_opt, parse
from tests.support.vulkan import DEVICES, find_device, validate
from variform.codegen.spirv.conversion.kernel import ConvertToSpirv
from variform.codegen.spirv.requirements import UpdateVce
from variform.codegen.spirv.serializer import serialize
from variform.dialects.spirv import ops
from variform.errors import CompileError
from variform.ir.printer import print_op
from variform.ir.verifier import verify
from variform.runtime.driver import Binding, Code, Dispatch
from variform.runtime.vulkan import abi

pytestmark = pytest.mark.usefixtures("validated")

# Puts the number of Collatz steps of lane `from` into lane `to`, and a sum after the vector.
KERNEL = """
func.func @kernel(%from: index, %to: index, %input: memref<?xi16>, %output: memref<?xi16>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  %zero = arith.constant 0 : i16
  %one = arith.constant 1 : i16
  %three = arith.constant 3 : i16
  %lanes = vector.load %input[%c0] : memref<?xi16>, vector<4xi16>
  %start = vector.extract %lanes[%from] : i16 from vector<4xi16>
  %end:2 = scf.while (%n = %start, %steps = %zero) : (i16, i16) -> (i16, i16) {
    %more = arith.cmpi ne, %n, %one : i16
    scf.condition(%more) %n, %steps : i16, i16
  } do {
  ^bb0(%n: i16, %steps: i16):
    %odd = arith.trunci %n : i16 to i1
    %next = scf.if %odd -> i16 {
      %tripled = arith.muli %n, %three : i16
      %up = arith.addi %tripled, %one : i16
      scf.yield %up : i16
    } else {
      %down = arith.shrui %n, %one : i16
      scf.yield %down : i16
    }
    %counted = arith.addi %steps, %one : i16
    scf.yield %next, %counted : i16, i16
  }
  %changed = vector.insert %end#1, %lanes[%to] : i16 into vector<4xi16>
  %marked = vector.insert %three, %changed[3] : i16 into vector<4xi16>
  vector.store %marked, %output[%c0] : memref<?xi16>, vector<4xi16>
  %sum = scf.for %i = %c0 to %c4 step %c1 iter_args(%total = %zero) -> i16 {
    %term = memref.load %input[%i] : memref<?xi16>
    %added = arith.addi %total, %term : i16
    scf.yield %added : i16
  }
  memref.store %sum, %output[%c4] : memref<?xi16>
  return
}
"""


def converted(capabilities="Shader", **options):
    environment = f"#spirv.vce<v1.3, [{capabilities}], []>, #spirv.resource_limits<>"
    attributes = f"spirv.target_env = #spirv.target_env<{environment}>"
    root = parse(f"module attributes {{{attributes}}} {{{KERNEL}}}")
    ConvertToSpirv(**options).run(root)
    UpdateVce().run(root)
    verify(root)
    return root


def binary_of(root):
    return serialize(root.find_all(ops.ModuleOp)[0])


@pytest.mark.parametrize("kind", DEVICES)
def test_control_flow_and_lanes_at_run_time_positions(kind):
    device, binary = find_device(kind), binary_of(converted())
    validate(binary)
    export = abi.Export((0, len(binary)), None, [False, True], [64, 64], True, False)
    executable = device.load_executable(Code(memoryview(binary), {}, [export._asdict()]))
    bindings = Binding(0, 0, 3), Binding(1, 0, 4)
    recording = device.prepare([Dispatch(executable, 0, (1, 1, 1), 0, (2, 1), bindings)])
    table = [device.import_array(np.int16([30000, 30000, 27, -5])), device.allocate_mappable(10)]
    assert recording.record([0, 1, 2, 8, 10]).execute(table, None) is None
    assert table[1].to_array(np.dtype(np.int16), (5,)).tolist() == [30000, 111, 27, 3, -5514]


def test_the_dialect_prints_and_parses_back():
    root = converted()
    again = parse(print_op(root))
    assert print_op(again) == print_op(root)
    assert binary_of(again) == binary_of(root)


def test_mlir_accepts_the_converted_module():
    assert "spirv.mlir.loop" in mlir_opt(print_op(converted(), generic=True))


def test_only_what_is_used_is_required():
    offered = "Shader, Int16, Int64, Float64, StorageBuffer16BitAccess, StorageBuffer8BitAccess"
    for use_64bit_index, extra in ((False, set()), (True, {"Int64"})):
        root = converted(offered, use_64bit_index=use_64bit_index)
        needs = root.find_all(ops.ModuleOp)[0].vce_triple
        assert set(needs.capabilities) == {
            "Shader",
            "Matrix",
            "Int16",
            "StorageBuffer16BitAccess",
            *extra,
        }
        validate(binary_of(root))


@pytest.mark.parametrize(
    ("has", "lacks"), [("Int16", "StorageBuffer16BitAccess"), ("StorageBuffer16BitAccess", "Int16")]
)
def test_neither_capability_stands_in_for_the_other(has, lacks):
    with pytest.raises(CompileError, match=f"i16.* needs the capability {lacks}"):
        converted(f"Shader, {has}", emulate=False)
    validate(binary_of(converted(f"Shader, {has}")))
