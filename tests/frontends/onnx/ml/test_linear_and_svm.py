import numpy as np
import pytest

import variform
from tests.support import vulkan
from tests.support.classical import ml_operator
from tests.support.onnx_models import (
    assert_matches_onnxruntime,
    assert_same_outputs,
    run_compiled,
    run_onnxruntime,
    run_reference,
)
from variform.frontends.onnx import import_onnx

TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"]
KERNELS = ["LINEAR", "POLY", "RBF", "SIGMOID"]
X = np.random.default_rng(0).standard_normal((21, 4), np.float32)


def numbers(*seed_and_count):
    return np.random.default_rng(seed_and_count).normal(size=seed_and_count[-1]).tolist()


def svc(classes, kernel="RBF", probabilities=False, **changes):
    counts, pairs = [1 + i % 3 for i in range(classes)], classes * (classes - 1) // 2
    attributes = {
        "classlabels_ints": [7 - 2 * i for i in range(classes)],
        "vectors_per_class": counts,
        "support_vectors": numbers(1, 4 * sum(counts)),
        "coefficients": numbers(2, (classes - 1) * sum(counts)),
        "rho": [x / 8 for x in numbers(3, pairs)],
        "kernel_type": kernel,
        "kernel_params": [0.25, 0.5, 3.0],
        "prob_a": numbers(4, pairs * probabilities),
        "prob_b": numbers(5, pairs * probabilities),
    }
    return ml_operator("SVMClassifier", X, **attributes | changes)


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize(("labels", "rows"), [([4, 2, 9], 3), ([5, 3], 2), ([5, 3], 1)])
def test_linear_classifier(labels, rows, transform):
    attributes = {"coefficients": numbers(4 * rows), "intercepts": numbers(rows)}
    case = ml_operator(
        "LinearClassifier", X, classlabels_ints=labels, post_transform=transform, **attributes
    )
    assert_matches_onnxruntime(*case, run_reference)


def test_the_first_of_equal_scores_wins_and_nan_never_does():
    x = np.float32([[1, 1], [0, 1], [np.nan, 1], [np.inf, 1]])
    attributes = {"coefficients": [1.0, 0, 0, 1, 0, 1], "intercepts": [0.0] * 3}
    assert_matches_onnxruntime(
        *ml_operator("LinearClassifier", x, classlabels_ints=[3, 2, 1], **attributes)
    )


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_linear_regressor(transform):
    attributes = {"coefficients": numbers(12), "targets": 3, "post_transform": transform}
    for x, intercepts in [(X, numbers(3)), (X[0], [])]:
        case = ml_operator("LinearRegressor", x, intercepts=intercepts, **attributes)
        assert_matches_onnxruntime(*case, run_reference)


def test_probit():
    x = np.float32([[0, 0.001, 0.1, 0.3, 0.5, 0.75, 0.99, 1, 2]]).T
    case = ml_operator("LinearRegressor", x, coefficients=[1.0], post_transform="PROBIT")
    assert_matches_onnxruntime(*case, run_reference)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize(("count", "one_class"), [(6, 0), (6, 1), (0, 0)])
def test_svm_regressor(kernel, count, one_class):
    attributes = {"support_vectors": numbers(4 * count), "coefficients": numbers(count or 4)}
    attributes |= {"kernel_type": kernel, "kernel_params": [0.25, 0.5, 3.0], "rho": [0.1]}
    case = ml_operator("SVMRegressor", X, n_supports=count, one_class=one_class, **attributes)
    assert_matches_onnxruntime(*case, run_reference)


@pytest.mark.parametrize("probabilities", [False, True])
@pytest.mark.parametrize(("classes", "kernel"), list(zip([2, 3, 17, 4], KERNELS, strict=True)))
def test_svm_classifier(classes, kernel, probabilities):
    assert_matches_onnxruntime(*svc(classes, kernel, probabilities), run_reference)


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("classes", [2, 3])
def test_svm_transforms(classes, transform):
    assert_matches_onnxruntime(*svc(classes, post_transform=transform), run_reference)
    linear = {"vectors_per_class": [], "coefficients": numbers(4 * classes)}
    assert_matches_onnxruntime(*svc(classes, post_transform=transform, **linear), run_reference)


@pytest.mark.parametrize("kind", ["cpu", pytest.param("lavapipe", marks=pytest.mark.slow)])
def test_compiled_probabilities(kind, validated):
    model, _ = svc(3, probabilities=True)
    module = variform.compile(model, targets=["host" if kind == "cpu" else "vulkan"])
    loaded = variform.load(module, device=vulkan.device_name(kind))
    x = np.vstack([X, X[:1] * np.nan])
    assert_same_outputs(loaded(x), run_onnxruntime(model, {"x0": x}))
    assert [each.shape for each in loaded(X[:0])] == [(0,), (0, 3)]


def test_many_classes_compile():
    assert_matches_onnxruntime(*svc(17), run_compiled)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rho": [0.0]}, "'rho' has 1 entries, not 3"),
        ({"vectors_per_class": [3, 3]}, "'vectors_per_class' has 2 entries, not 3"),
        ({"vectors_per_class": [-1, 4, 3]}, "'vectors_per_class' has -1"),
        ({"support_vectors": [0.0] * 7}, "not 6 whole rows"),
        ({"support_vectors": [0.0] * 12}, "must have 2 features"),
        ({"prob_a": [0.0] * 3}, "'prob_b' has 0 entries"),
        ({"classlabels_ints": []}, "needs one of 'classlabels_strings' and 'classlabels_ints'"),
        ({"kernel_type": "CUBIC"}, "'CUBIC' is not one of"),
    ],
)
def test_attributes_that_do_not_fit_are_refused(changes, message):
    with pytest.raises(variform.CompileError, match=message):
        import_onnx(svc(3, **changes)[0])
