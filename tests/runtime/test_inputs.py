from functools import cache

import ml_dtypes
import numpy as np
import pytest

import variform
from tests.support.modules import VOCABULARY, sample_inputs, sample_module
from tests.support.onnx_models import parse_model
from tests.support.pytorch import import_torch


@cache
def negate(type="float", shape="n, 3"):
    text = f"g ({type}[{shape}] x) => ({type}[{shape}] y) {{ y = Neg(x) }}".replace("[]", "")
    return variform.load(variform.compile(parse_model(text), targets="host"))


@pytest.fixture(scope="module")
def model():
    return variform.load(sample_module())


def unaligned(array):
    copy = np.ndarray(array.shape, array.dtype, bytearray(array.nbytes + 1), offset=1)
    copy[...] = array
    return copy


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__ = array.__dlpack__
        self.__dlpack_device__ = array.__dlpack_device__


FORMS = {
    "list": lambda a: a.tolist(),
    "read-only": lambda a: np.frombuffer(a.tobytes(), a.dtype).reshape(a.shape),
    "unaligned": unaligned,
    "fortran": np.asfortranarray,
    "big-endian": lambda a: a.astype(a.dtype.newbyteorder(">")),
    "strided": lambda a: np.repeat(a, 2, axis=1)[:, ::2],
    "reversed": lambda a: a[::-1].copy()[::-1],
    "dlpack": OnlyDLPack,
    "nothing masked": np.ma.masked_invalid,
    "float64": lambda a: a.astype(np.float64),
    "float16": lambda a: a.astype(np.float16),
    "bfloat16": lambda a: a.astype(ml_dtypes.bfloat16),
    "uint8": lambda a: a.astype(np.uint8),
}


@pytest.mark.parametrize("form", FORMS)
def test_arrays_as_people_have_them(form):
    array = np.arange(15, dtype=np.float32).reshape(5, 3)
    np.testing.assert_array_equal(negate()(FORMS[form](array)), -array, strict=True)


def test_rounding_keeps_infinities_and_nans():
    given = [np.inf, np.nan, 1e-30, 65519.0]
    np.testing.assert_array_equal(negate("float16", "n")(given), [-np.inf, np.nan, 0, -65504])


def test_a_bfloat16_tensor_of_pytorch():
    torch = import_torch()
    tensor = torch.arange(15, dtype=torch.bfloat16).reshape(3, 5).T
    np.testing.assert_array_equal(negate()(tensor), -tensor.float().numpy(), strict=True)
    assert tensor.dtype is torch.bfloat16
    with pytest.raises(variform.InputError, match="can't be read as an array: .*detach"):
        negate()(tensor.requires_grad_())


def test_scalars_and_empty_arrays():
    np.testing.assert_array_equal(negate(shape="")(0.1), np.float32(-0.1), strict=True)
    assert negate()(np.zeros((0, 3), np.float32)).shape == (0, 3)
    assert negate("int32", "n")([]).shape == (0,)


@pytest.mark.parametrize("given", [[1, -2], np.array([1, -2], np.int8), np.array([1, -2])])
def test_integers_that_fit_are_cast(given):
    np.testing.assert_array_equal(negate("int32", "n")(given), np.int32([-1, 2]), strict=True)


@pytest.mark.parametrize(
    ("type", "given", "message"),
    [
        ("int32", np.array([1.0]), "input 'x' must be int32, but is float64$"),
        ("int32", [2**40], "must be int32, but is int64, with values that int32 can't hold"),
        ("int32", np.array([2**31], np.uint32), "with values that int32 can't hold"),
        ("float", np.array([2**24 + 1]), "with values that float32 can't hold"),
        ("float16", [1e10], "with values that float16 can't hold"),
        ("float", np.array([-1e300]), "with values that float32 can't hold"),
        ("float", np.ma.masked_equal(np.float32([1, 2]), 2), "'x' has masked elements"),
        ("float", np.array([1j]), "must be float32, but is complex128"),
        ("float", ["one"], "must be float32, but is str"),
        ("float", None, "must be float32, but is object"),
        ("float", [[1], [2, 3]], "input 'x' can't be read as an array"),
        ("float", np.zeros((2, 2), np.float32), r"must have the shape \[n\], but has \[2, 2\]"),
    ],
)
def test_other_values_are_refused(type, given, message):
    with pytest.raises(variform.InputError, match=message):
        negate(type, "n")(given)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda i: {"ids": i["ids"]}, r"'image' is missing. The model takes ids: int64\[batch, le"),
        (lambda i: {**i, "mask": 0}, "there is no input 'mask'"),
        (
            lambda i: {"ID": i["ids"], "image": i["image"]},
            "'ids' is missing; there is no input 'ID'",
        ),
        (
            lambda i: {**i, "image": i["image"][:, :2]},
            r"\[batch, 3, 9, 9\], but has \[2, 2, 9, 9\]",
        ),
        (
            lambda i: {**i, "ids": i["ids"][:1]},
            "'batch' is 1 in input 'ids', but 2 in input 'image'",
        ),
        (lambda i: list(i.values()), "run takes a dict from names to arrays, not a list"),
    ],
)
def test_names_and_shapes_are_checked(model, change, message):
    with pytest.raises(variform.InputError, match=message):
        model.run(change(sample_inputs()))


def test_the_positional_form_counts_its_inputs(model):
    with pytest.raises(variform.InputError, match="got 1 inputs; the model takes ids"):
        model(sample_inputs()["ids"])


@pytest.mark.parametrize("id", [VOCABULARY, -VOCABULARY - 1, 2**32, 2**62])
def test_an_index_out_of_bounds_is_an_error_that_leaves_the_model_usable(model, id):
    inputs = sample_inputs(length=300)
    before = model.run(inputs)["text"]
    ids = inputs["ids"].copy()
    ids[1, 280] = id
    with pytest.raises(variform.InputError, match=r"Gather.*\(ids is \[2, 300\]"):
        model.run({**inputs, "ids": ids})
    np.testing.assert_array_equal(model.run(inputs)["text"], before)


@pytest.mark.parametrize("size", [2**20, 2**31, 2**62, -3])
def test_impossible_sizes_are_errors_that_leave_the_model_usable(size):
    text = "g (float x, int64[3] shape) => (float[a, b, c] y) { y = Expand(x, shape) }"
    model = variform.load(variform.compile(parse_model(text), targets="host"))
    with pytest.raises(variform.Error):
        model(1.0, [size] * 3)
    assert model(2.0, [1, 2, 3]).sum() == 12


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_an_input_whose_copy_cannot_be_made(dtype):
    with pytest.raises(variform.DeviceError, match="out of memory for a copy of input 'x'"):
        negate()(np.broadcast_to(dtype(1), (2**55, 3)))


def test_the_signature(model):
    assert [str(spec) for spec in model.inputs] == [
        "ids: int64[batch, length]",
        "image: float32[batch, 3, 9, 9]",
    ]
    assert list(model.run(sample_inputs())) == [spec.name for spec in model.outputs]
    assert (model.outputs[2].dtype, model.outputs[2].shape) == (np.float16, ("batch", 3, 9, 9))
