"""Building small ONNX models, and running them here and in ONNX Runtime."""

import numpy as np
import onnx
import onnx.parser
import onnxruntime
from onnx import helper, numpy_helper

import variform
from variform.builder.dtypes import signless
from variform.dialects import flow
from variform.dialects.func import FuncOp
from variform.frontends.onnx import import_onnx
from variform.ir.verifier import verify
from variform.reference import run_function

IR_VERSION = 10


def parse_model(text, opset=21, **constants):
    """A model from ONNX's own text form, with `constants` as its initializers.

    For example: "g (float[n, 4] x) => (float[n, 4] y) { y = Add(x, bias) }".
    """
    header = f'<ir_version: {IR_VERSION}, opset_import: ["" : {opset}, "com.microsoft" : 1]>'
    model = onnx.parser.parse_model(header + text)
    for name, array in constants.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
    return model


def value_info(name, array, shape=None):
    code = helper.np_dtype_to_tensor_dtype(array.dtype)
    return helper.make_tensor_value_info(name, code, array.shape if shape is None else shape)


def make_model(nodes, inputs, outputs, constants=None, opset=21, shapes=None):
    """`inputs` and `constants` map names to arrays; `shapes` gives some inputs symbolic shapes."""
    graph = helper.make_graph(
        nodes,
        "test",
        [value_info(name, array, (shapes or {}).get(name)) for name, array in inputs.items()],
        [onnx.ValueInfoProto(name=name) for name in outputs],
        [numpy_helper.from_array(np.asarray(a), name) for name, a in (constants or {}).items()],
    )
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)


class Constant:
    """Marks an argument of `single_node` as an initializer."""

    def __init__(self, values, dtype=None):
        self.array = np.asarray(values, dtype)


def single_node(op_type, *arguments, opset=21, outputs=1, dynamic=False, domain="", **attributes):
    """A model of one node, and its inputs. An argument is an array, a `Constant` or None.

    With `dynamic`, every axis of every input with more than one has a symbol of its own.
    """
    names = ["" if argument is None else f"x{i}" for i, argument in enumerate(arguments)]
    given = {name: argument for name, argument in zip(names, arguments, strict=True) if name}
    constants = {name: each.array for name, each in given.items() if isinstance(each, Constant)}
    inputs = {name: np.asarray(each) for name, each in given.items() if name not in constants}
    shapes = {
        name: [f"{name}_{axis}" for axis in range(array.ndim)]
        for name, array in inputs.items()
        if dynamic and array.ndim > 1
    }
    results = [f"y{i}" for i in range(outputs)]
    node = helper.make_node(op_type, names, results, "subject", domain=domain, **attributes)
    return make_model([node], inputs, results, constants, opset, shapes), inputs


def run_onnxruntime(model, inputs):
    """ONNX Runtime's outputs, with its graph rewrites off."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return onnxruntime.InferenceSession(source, options).run(None, inputs)


def run_module(module, inputs):
    """The outputs of an imported module in the reference interpreter."""
    (main,) = module.find_all(FuncOp)
    arrays = [np.asarray(inputs[each.get(flow.NAME).value]) for each in main.arg_attrs or ()]

    results = zip(run_function(main, list(map(signless, arrays))), main.res_attrs, strict=True)
    return [np.asarray(array).view(each.get(flow.DTYPE).value) for array, each in results]


def run_reference(model, inputs):
    module = import_onnx(model)
    verify(module)
    return run_module(module, inputs)


def run_compiled(model, inputs, targets=("host",), **load_options):
    loaded = variform.load(variform.compile(model, targets=list(targets)), **load_options)
    return list(loaded.run(inputs).values())


def assert_same_outputs(actual, expected, rtol=1e-4, atol=1e-5):
    """Checks shapes, dtypes and values. Integers must be equal. An output may be a list or None."""
    assert len(actual) == len(expected)
    for ours, theirs in zip(actual, expected, strict=True):
        if ours is None or isinstance(ours, list):
            assert type(theirs) is type(ours)
            assert_same_outputs(ours or [], theirs or [], rtol, atol)
            continue
        theirs = np.asarray(theirs)
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        if ours.dtype.kind in "biu":
            np.testing.assert_array_equal(ours, theirs)
        else:
            np.testing.assert_allclose(
                ours.astype(np.float64), theirs.astype(np.float64), rtol, atol, equal_nan=True
            )


def assert_matches_onnxruntime(model, inputs, run=run_compiled, **tolerances):
    assert_same_outputs(run(model, inputs), run_onnxruntime(model, inputs), **tolerances)
