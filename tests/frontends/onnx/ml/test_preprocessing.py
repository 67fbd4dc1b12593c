import numpy as np
import pytest
from onnx import numpy_helper

import variform
from tests.support.classical import ml_operator
from tests.support.onnx_models import (
    assert_matches_onnxruntime,
    assert_same_outputs,
    run_compiled,
    run_reference,
)
from variform.frontends.onnx import import_onnx

X = np.float32([[1, -4, 2.5], [-1, -2, -3], [0, -0.0, 0], [7, 1, 2]])
HOLES = np.where(X == 1, np.nan, X)
KEYS = {"keys_floats": [7.0, np.nan, 0.0, -2.0, 2.5], "values_int64s": [5, 4, 3, 2, 1]}
CASES = [
    *[("Scaler", [X.astype(t)], {"offset": [1.0, 2, 3], "scale": [2.0, 0.5, -1]}) for t in "fdil"],
    ("Scaler", [X[0]], {"offset": [1.0], "scale": [3.0]}),
    *[("Normalizer", [x], {"norm": n}) for n in ("MAX", "L1", "L2") for x in (X, np.int64(X[0]))],
    ("Binarizer", [X], {"threshold": 1.0}),
    ("Imputer", [HOLES], {"imputed_value_floats": [5.0, 6, 7], "replaced_value_float": np.nan}),
    ("Imputer", [HOLES], {"imputed_value_floats": [5.0]}),
    ("Imputer", [np.int64(X)], {"imputed_value_int64s": [5, 6, 7], "replaced_value_int64": 2}),
    *[("ArrayFeatureExtractor", [x, np.int64([2, 0, 2])], {}) for x in (X, X[0], X[None])],
    ("ArrayFeatureExtractor", [X, np.array(1)], {}),
    ("FeatureVectorizer", [X, X, X], {"inputdimensions": [2, 4, 3]}),
    ("FeatureVectorizer", [np.int32(X[0])], {"inputdimensions": [3]}),
    *[("OneHotEncoder", [x], {"cats_int64s": [2, -4, 0, 2]}) for x in (HOLES, np.int64(X))],
    ("LabelEncoder", [HOLES], {"version": 4, **KEYS}),
    ("LabelEncoder", [np.int64(X)], {"keys_int64s": [2, 0, 2], "values_floats": [1.0, 2, 3]}),
    ("LabelEncoder", [np.int64(X)], {"keys_int64s": [7], "values_int64s": [0], "default_int64": 1}),
]


@pytest.mark.parametrize(("op_type", "arrays", "attributes"), CASES)
def test_against_onnxruntime(op_type, arrays, attributes):
    assert_matches_onnxruntime(*ml_operator(op_type, *arrays, **attributes), run_reference)


def test_a_compiled_look_up_among_many_keys(checking_mode):
    random = np.random.default_rng(0)
    keys, x = random.permutation(300)[:201] - 150, random.integers(-200, 200, (50, 7))
    case = ml_operator("LabelEncoder", x, keys_int64s=keys.tolist(), values_int64s=[*range(201)])
    assert_matches_onnxruntime(*case)


def test_from_version_4_the_last_of_equal_keys_counts():
    arrays = {"keys": np.int16([3, 3]), "values": np.float64([1, 2]), "default": np.float64([9])}
    tensors = {f"{name}_tensor": numpy_helper.from_array(x) for name, x in arrays.items()}
    case = ml_operator("LabelEncoder", np.int16([3, 4]), version=4, **tensors)
    assert_same_outputs(run_reference(*case), [np.float64([2, 9])])


@pytest.mark.parametrize(
    ("op_type", "arrays", "attributes", "message"),
    [
        ("OneHotEncoder", [X], {"cats_int64s": [0, 1], "zeros": 0}, "not a category"),
        ("ArrayFeatureExtractor", [X, np.int64([-1])], {}, "out of range"),
    ],
)
def test_bad_values_fail_the_call(op_type, arrays, attributes, message):
    with pytest.raises(variform.InputError, match=message):
        run_compiled(*ml_operator(op_type, *arrays, **attributes))


@pytest.mark.parametrize(
    ("op_type", "attributes", "message"),
    [
        ("Scaler", {"offset": [0.0, 1], "scale": [1.0, 2]}, "'offset' is for 2 features"),
        ("Imputer", {"imputed_value_int64s": [1]}, "needs attribute 'imputed_value_floats'"),
        ("LabelEncoder", KEYS | {"values_int64s": [1]}, "has 5 keys and 1 values"),
        ("LabelEncoder", {"keys_int64s": [1], "values_int64s": [1]}, "keys have type int64"),
        ("ZipMap", {"classlabels_int64s": [1]}, "must have 1 columns"),
        ("DictVectorizer", {}, "DictVectorizer.* is not supported"),
        ("Binarizer", {"version": 6}, "opset 6.* is not supported"),
    ],
)
def test_refusals(op_type, attributes, message):
    with pytest.raises(variform.CompileError, match=message):
        import_onnx(ml_operator(op_type, X, **attributes)[0])
