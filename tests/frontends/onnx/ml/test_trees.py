import itertools

import numpy as np
import pytest
from onnx import numpy_helper

import variform
from tests.support import vulkan
from tests.support.classical import (
    FEATURES,
    OLD_MODES,
    TESTS,
    Tree,
    aggregated,
    as_branches_and_leaves,
    as_nodes,
    ml_operator,
    random_rows,
    random_tree,
)
from tests.support.emulators import EmulatedArm
from tests.support.onnx_models import (
    assert_matches_onnxruntime,
    assert_same_outputs,
    run_compiled,
    run_reference,
)
from variform.frontends.onnx import import_onnx

AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")
# ONNX Runtime sends a NaN to the true side of NEQ, whatever the node says.
AGREED_MODES = OLD_MODES[:-1]


def regressor(trees, x, count=1, **attributes):
    attributes = as_nodes(trees, "target") | attributes
    return ml_operator("TreeEnsembleRegressor", x, n_targets=count, **attributes)


def classifier(trees, x, count, **attributes):
    labels = [10 - 3 * i for i in range(count)]
    attributes = as_nodes(trees, "class") | attributes
    return ml_operator("TreeEnsembleClassifier", x, classlabels_int64s=labels, **attributes)


def ensemble(trees, x, count=1, **attributes):
    attributes = as_branches_and_leaves(trees, x.dtype) | attributes
    return ml_operator("TreeEnsemble", x, version=5, n_targets=count, **attributes)


def random_forest(random, voting, count, depth, **options):
    """A tree votes for its own target, or each leaf for all, for some, or for any one."""
    choices = {
        "own": lambda tree: [tree % count],
        "all": lambda tree: range(count),
        "some": lambda tree: np.flatnonzero(random.random(count) < 0.2),
        "one": lambda tree: [random.integers(count)],
    }[voting]
    return [random_tree(random, depth, lambda at=at: choices(at), **options) for at in range(11)]


@pytest.mark.parametrize("aggregate", AGGREGATES)
@pytest.mark.parametrize(
    ("voting", "count", "depth"),
    [("own", 1, 3), ("own", 3, 6), ("own", 13, 1), ("all", 3, 6), ("some", 23, 5), ("all", 2, 0)],
)
def test_every_mode_and_aggregate(voting, count, depth, aggregate):
    random = np.random.default_rng([count, depth])
    trees, x = random_forest(random, voting, count, depth), random_rows(random)
    model, inputs = regressor(trees, x, count, aggregate_function=aggregate)
    assert_same_outputs(run_reference(model, inputs), [aggregated(trees, x, count, aggregate)])
    assert_matches_onnxruntime(model, {"x0": random_rows(random, nan=False)}, run_reference)


@pytest.mark.parametrize(
    ("voting", "count", "depth", "dtype"),
    [("own", 1, 3, "f4"), ("own", 3, 6, "f8"), ("one", 13, 6, "f4"), ("one", 2, 4, "f2")],
)
def test_compiled_code_stays_in_bounds_for_any_number_of_rows(
    voting, count, depth, dtype, checking_mode
):
    random = np.random.default_rng(count)
    trees = random_forest(random, voting, count, depth, modes=tuple(TESTS))
    for node in (node for tree in trees for node in tree.nodes()):
        node.split = np.asarray(node.split, dtype)
    x = random_rows(random, 70, dtype=dtype)
    loaded = variform.load(variform.compile(ensemble(trees, x, count)[0], targets=["host"]))
    for rows in (x, x[:1], x[:0]):
        np.testing.assert_array_equal(loaded(rows), aggregated(trees, rows, count))


@pytest.mark.parametrize("kind", vulkan.DEVICES)
def test_on_vulkan(kind, validated):
    random = np.random.default_rng(0)
    trees, x = random_forest(random, "all", 10, 6), random_rows(random)
    model, inputs = classifier(trees, x, 10, post_transform="SOFTMAX")
    outputs = run_compiled(model, inputs, ["vulkan"], device=vulkan.device_name(kind))
    assert_same_outputs(outputs, run_reference(model, inputs))


@pytest.mark.slow
def test_on_arm():
    random = np.random.default_rng(0)
    trees, x = random_forest(random, "all", 3, 6), random_rows(random)
    model, inputs = regressor(trees, x, 3)
    outputs = EmulatedArm().run(variform.compile(model, targets=["aarch64"]), "aarch64", inputs)
    assert_same_outputs(list(outputs.values()), [aggregated(trees, x, 3)])


@pytest.mark.parametrize("aggregate", range(4))
def test_sets_of_members(aggregate):
    random = np.random.default_rng(aggregate)
    trees, x = random_forest(random, "one", 3, 4, modes=["MEMBER", "LEQ"]), random_rows(random)
    model, inputs = ensemble(trees, x, 3, aggregate_function=aggregate)
    expected = aggregated(trees, x, 3, AGGREGATES[aggregate])
    assert_same_outputs(run_reference(model, inputs), [expected])


@pytest.mark.parametrize("mode", OLD_MODES)
def test_a_split_that_is_nan(mode):
    trees = [Tree({}, (Tree({0: 1.0}), Tree({0: 2.0})), mode, 0, np.nan, flag) for flag in (0, 1)]
    x = random_rows(np.random.default_rng(0))
    assert_same_outputs(run_reference(*regressor(trees, x)), [aggregated(trees, x, 1)])


@pytest.mark.parametrize("transform", ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"])
@pytest.mark.parametrize(("voting", "base"), [("all", []), ("one", []), ("own", [0.5, 0.0, -1.0])])
def test_the_top_class_and_its_transforms(voting, base, transform):
    random = np.random.default_rng(1)
    trees = random_forest(random, voting, 3, 3, modes=AGREED_MODES)[:3]
    x = random_rows(random, 200)
    case = classifier(trees, x, 3, base_values=base, post_transform=transform)
    assert_matches_onnxruntime(*case, run_reference)


def test_votes_that_are_alike_tie_as_in_onnxruntime():
    random = np.random.default_rng(2)
    leaves = [Tree({target: 0.01 * (target == own) for target in range(3)}) for own in range(3)]
    pairs = (random.choice(3, 2, replace=False) for _ in range(100))
    trees = [
        Tree(
            {}, (Tree(leaves[a].votes), Tree(leaves[b].votes)), "LEQ", i % FEATURES, random.normal()
        )
        for i, (a, b) in enumerate(pairs)
    ]
    x = random.standard_normal((500, FEATURES), np.float32)
    assert_matches_onnxruntime(*classifier(trees, x, 3), rtol=0, atol=0)


@pytest.mark.parametrize("transform", ["NONE", "LOGISTIC", "SOFTMAX"])
def test_one_score_for_two_classes(transform):
    random = np.random.default_rng(3)
    bases = [(0, []), (0, [0.125]), (0, [0.125, 0.25]), (1, []), (1, [0.125])]
    for (target, base), least in itertools.product(bases, [-8, 0]):
        trees = [random_tree(random, 4, lambda own=target: [own], AGREED_MODES, least)]
        case = classifier(trees, random_rows(random), 2, base_values=base, post_transform=transform)
        assert_matches_onnxruntime(*case, run_reference)


def test_two_classes_that_both_get_votes_are_like_any_others():
    random = np.random.default_rng(4)
    trees, x = random_forest(random, "all", 2, 3), random_rows(random)
    expected = aggregated(trees, x, 2) + np.float32([1, 2])
    outputs = run_reference(*classifier(trees, x, 2, base_values=[1.0, 2.0]))
    assert_same_outputs(outputs, [np.int64([10, 7])[expected.argmax(1)], expected])


def test_a_single_target_is_transformed():
    x = np.float32([[0]])
    outputs = run_reference(*regressor([Tree({0: 0.0})], x, post_transform="LOGISTIC"))
    assert_same_outputs(outputs, [x + 0.5])


@pytest.mark.parametrize("dtype", ["i4", "i8", "f8"])
def test_other_types_of_input(dtype):
    random = np.random.default_rng(5)
    x = random.integers(-3, 4, (20, FEATURES)).astype(dtype)
    trees = random_forest(random, "all", 3, 3)
    assert_matches_onnxruntime(*classifier(trees, x, 3), run_reference)


def test_splits_keep_their_double_precision():
    splits = numpy_helper.from_array(np.float64([1 + 1e-12, 0, 0]))
    tree, x = Tree({}, (Tree({0: 1.0}), Tree({0: 2.0}))), 1 + np.float64([[0], [1e-12], [2e-12]])
    case = regressor([tree], x, nodes_values=[], nodes_values_as_tensor=splits)
    assert_same_outputs(run_reference(*case), [np.float32([[1], [1], [2]])])


def test_a_chain_of_thousands_and_shared_branches_stay_small():
    chain = Tree({0: -1.0})
    for depth in reversed(range(3000)):
        chain = Tree({}, (Tree({0: float(depth)}), chain), split=depth)
    x = np.float32([[-5], [17], [2999], [3000]])
    assert_same_outputs(
        run_compiled(*regressor([chain], x)), [np.float32([[0], [17], [2999], [-1]])]
    )
    # Both sides of each branch lead to the next, so there are 2 ** 60 paths.
    following, is_last = [*range(1, 60), 0], [0] * 59 + [1]
    sides = {f"nodes_{side}nodeids": following for side in ("true", "false")}
    sides |= {f"nodes_{side}leafs": is_last for side in ("true", "false")}
    model, inputs = ensemble([Tree({0: 7.0}) for _ in range(60)], x, tree_roots=[0], **sides)
    assert_same_outputs(run_reference(model, inputs), [np.full_like(x, 7)])


STUMP = Tree({}, (Tree({0: 1.0}), Tree({0: 2.0})))
TWO_LEVELS = Tree({}, (Tree({0: 1.0}), STUMP))


@pytest.mark.parametrize(
    ("build", "changes", "message"),
    [
        (regressor, {"nodes_truenodeids": [4, 1, 0, 0, 0]}, "a tree has a cycle"),
        (regressor, {"nodes_truenodeids": [4, 0, 0, 0, 0]}, "cycle"),
        (regressor, {"nodes_truenodeids": [9, 3, 0, 0, 0]}, "tree 0 has no node 9"),
        (regressor, {"nodes_nodeids": [0, 1, 2, 2, 4]}, "tree 0 has node 2 twice"),
        (regressor, {"nodes_featureids": [0, -1, 0, 0, 0]}, "'nodes_featureids' has -1"),
        (regressor, {"nodes_featureids": [0, 7, 0, 0, 0]}, "read 8 features"),
        (regressor, {"nodes_values": [0.0]}, "'nodes_values' has 1 entries, not 5"),
        (regressor, {"nodes_modes": ["BRANCH"] * 5}, "'BRANCH' is not a mode"),
        (regressor, {"nodes_modes": []}, "has no trees"),
        (regressor, {"target_ids": [0, 0, 1]}, "'target_ids' has 1, outside 0 to 0"),
        (regressor, {"target_treeids": [0, 0, 3]}, "tree 3 has no node"),
        (regressor, {"base_values": [1.0, 2.0]}, "'base_values' has 2 entries"),
        (regressor, {"count": 2**40}, "need a table of over"),
        (ensemble, {"nodes_trueleafs": [1, 0]}, "a tree has a cycle"),
        (ensemble, {"nodes_truenodeids": [3, 0]}, "'nodes_truenodeids' has 3"),
        (ensemble, {"tree_roots": [2]}, "'tree_roots' has 2"),
        (ensemble, {"post_transform": 5}, "post_transform 5 is not one of"),
    ],
)
def test_malformed_trees_are_refused(build, changes, message):
    with pytest.raises(variform.CompileError, match=message):
        import_onnx(build([TWO_LEVELS], np.float32([[0]]), **changes)[0])


def test_a_call_with_too_few_features_fails():
    model, _ = regressor([Tree({}, STUMP.sides, feature=3)], np.float32([[0]]))
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_param = "features"
    loaded = variform.load(variform.compile(model, targets=["host"]))
    assert loaded(np.ones((1, 9), np.float32)) == 2
    with pytest.raises(variform.InputError, match="read 4 features"):
        loaded(np.ones((1, 3), np.float32))
