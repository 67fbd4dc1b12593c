"""Large weights are read from the model's file, and not through Protobuf."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import variform
from tests.support.graph_passes import floats, graph
from variform.frontends.onnx.files import TensorReader, read_model

TABLE = floats(300, 64)


def lookup():
    return graph("int64[2] i", "y = Gather(table, i)", table=TABLE)


@pytest.mark.parametrize("dtype", [np.float32, np.int64, np.bool_, ml_dtypes.int4])
def test_a_model_is_as_protobuf_reads_it(dtype, tmp_path):
    model, array = lookup(), (floats(401, 401) * 2).clip(-8, 7).astype(dtype)
    model.graph.initializer.append(numpy_helper.from_array(array, "large"))
    model.graph.initializer.append(numpy_helper.from_array(array[0], "small"))
    model.graph.initializer.append(onnx.helper.make_tensor("listed", 1, TABLE.shape, TABLE.ravel()))
    onnx.save(model, path := tmp_path / "m.onnx")
    found = read_model(path)
    assert [bool(each.raw_data) for each in found.graph.initializer[1:3]] == [False, True]
    for ours, theirs in zip(found.graph.initializer, model.graph.initializer, strict=True):
        read, expected = TensorReader(path).read(ours), numpy_helper.to_array(theirs)
        assert (ours.name, read.dtype) == (theirs.name, expected.dtype)
        assert np.array_equal(read, expected)
    del found.graph.initializer[:], model.graph.initializer[:]
    assert found == model


def test_a_module_outlives_its_model_file(tmp_path):
    onnx.save(lookup(), path := tmp_path / "m.onnx")
    module = variform.compile(path, targets="host")
    path.write_bytes(b"")
    assert np.array_equal(
        variform.load(module).run({"i": np.array([7, 299])})["y"], TABLE[[7, 299]]
    )


@pytest.mark.parametrize("change", [-4, -1, 4])
def test_data_that_does_not_fit_is_refused(change, tmp_path):
    model = lookup()
    model.graph.initializer[0].raw_data = bytes(TABLE.nbytes + change)
    onnx.save(model, path := tmp_path / "m.onnx")
    with pytest.raises(variform.CompileError, match="doesn't fit its shape"):
        variform.compile(path, targets="host")


def test_a_file_that_ends_inside_a_weight_is_refused(tmp_path):
    (path := tmp_path / "m.onnx").write_bytes(lookup().SerializeToString()[:-1000])
    with pytest.raises(variform.CompileError, match="truncated or damaged"):
        variform.compile(path, targets="host")
