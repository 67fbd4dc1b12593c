"""Running the graph passes one at a time, with the reference interpreter as the judge of each."""

import numpy as np
import onnx

from tests.support.onnx_models import assert_same_outputs, parse_model
from variform.compiler.targets import FAMILIES
from variform.dialects import arith, cf, flow, func, linalg, scf, tensor
from variform.dialects.registry import STANDARD_DIALECTS
from variform.frontends.onnx import import_onnx
from variform.ir.attributes import ElementsAttr
from variform.ir.context import Context
from variform.ir.parser import parse_module
from variform.ir.types import INDEX, TensorType
from variform.ir.verifier import verify
from variform.reference import run_function
from variform.transforms.graph import dispatch_passes, optimize_passes

_HOST_OPS = (
    arith.ConstantOp,
    arith.Elementwise,
    cf.AssertOp,
    flow.DispatchOp,
    flow.ViewOp,
    func.ReturnOp,
    scf.ConditionOp,
    scf.ForOp,
    scf.IfOp,
    scf.WhileOp,
    scf.YieldOp,
    tensor.DimOp,
    tensor.EmptyOp,
    tensor.ExtractOp,
)


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def graph(inputs, body, outputs="y", **constants):
    """A model from the text of its inputs and its nodes."""
    results = ", ".join(f"float[] {name}" for name in outputs.split())
    return parse_model(f"g ({inputs}) => ({results}) {{ {body} }}", **constants)


class Dispatched:
    """A module after the dispatch phase."""

    def __init__(self, module):
        self.module = module
        functions = module.find_all(func.FuncOp)
        self.hosts = [f for f in functions if flow.KERNEL not in f.attributes]
        self.kernels = {f.sym_name: f for f in functions if flow.KERNEL in f.attributes}
        self.dispatches = self.hosts[0].find_all(flow.DispatchOp)

    @property
    def kinds(self):
        """The kind of each dispatch's kernel, in order."""
        return [dispatch.kernel.split("_")[0] for dispatch in self.dispatches]

    @property
    def weights(self):
        """The distinct arrays that the module stores."""
        values = (op.value for host in self.hosts for op in host.find_all(arith.ConstantOp))
        return [*{v.blob: v.array for v in values if isinstance(v, ElementsAttr)}.values()]

    def kernel(self, position):
        return self.kernels[self.dispatches[position].kernel]

    def op_names(self, position):
        return [op.name for op in self.kernel(position).walk()]

    def shapes(self, position):
        """The shapes of a dispatch's tensors, and then of its results."""
        dispatch = self.dispatches[position]
        return [value.type.shape for value in (*dispatch.tensors, *dispatch.results)]


def dispatch_checked(source, *inputs, families=("cpu",), tolerance=1e-5):
    """Takes an ONNX model or MLIR text through every pass, and checks the answer after each."""
    if isinstance(source, onnx.ModelProto):
        module = import_onnx(source)
    else:
        module = parse_module(source, Context(STANDARD_DIALECTS))
    expected = run_function(module.find_all(func.FuncOp)[0], inputs)
    own_passes = {name: FAMILIES[name].passes for name in families}
    for step in (*optimize_passes(), *dispatch_passes(own_passes)):
        try:
            step.run(module)
            verify(module)
            for host in Dispatched(module).hosts:
                _assert_close(run_function(host, inputs), expected, tolerance)
        except Exception as error:
            error.add_note(f"in the pass {step.name}")
            raise
    dispatched = Dispatched(module)
    _check_contract(dispatched)
    return dispatched


def _assert_close(actual, expected, tolerance):
    assert len(actual) == len(expected)
    for ours, theirs in zip(actual, expected, strict=True):
        finite = np.nan_to_num(theirs.astype(np.float64), posinf=0, neginf=0)
        scale = max(1.0, np.abs(finite).max(initial=0))
        assert_same_outputs([ours], [theirs], tolerance, tolerance * scale)


def _check_contract(dispatched):
    for host in dispatched.hosts:
        for op in host.walk()[1:]:
            assert isinstance(op, _HOST_OPS), op.name
    for kernel in dispatched.kernels.values():
        is_size = [argument.type is INDEX for argument in kernel.entry.arguments]
        assert is_size == sorted(is_size, reverse=True)
        tensors = kernel.entry.arguments[sum(is_size) :]
        assert all(isinstance(argument.type, TensorType) for argument in tensors)
        assert len({value.producer for value in kernel.entry.terminator.operands}) == 1
        assert not any(op.is_unused for op in kernel.entry.without_terminator())
        for generic in kernel.find_all(linalg.GenericOp):
            assert all(len(output.users) == 1 for output in generic.outputs)
        assert all(guard.code and not guard.message for guard in kernel.find_all(flow.GuardOp))
