"""What skl2onnx and onnxmltools export, against ONNX Runtime."""

import numpy as np
import onnxruntime
import pytest

import variform
from tests.support.onnx_models import assert_same_outputs

pytestmark = pytest.mark.slow

# Each has what it is fitted to, and then the class, or a pipeline's classes.
CASES = [
    *(
        f"{task} {model}"
        for task in ("two", "names")
        for model in (
            "RandomForestClassifier",
            "GradientBoostingClassifier",
            "HistGradientBoostingClassifier",
            "LogisticRegression",
            "LinearSVC",
            "SVC",
            "NuSVC",
            "MLPClassifier",
            "KNeighborsClassifier",
            "LGBMClassifier",
        )
    ),
    "two XGBClassifier",
    "many XGBClassifier",
    "many ExtraTreesClassifier",
    "many NuSVC",
    "names AdaBoostClassifier",
    "names GaussianNB",
    "names SimpleImputer StandardScaler Normalizer PCA Binarizer OneHotEncoder SGDClassifier",
    "two IsolationForest",
    "two OneClassSVM",
    *(f"values {each}Regressor" for each in ("RandomForest", "GradientBoosting", "XGB", "LGBM")),
    "values Ridge",
    "values SVR",
]
OPTIONS = {
    "NuSVC": {"probability": True, "nu": 0.1},
    "IsolationForest": {"n_estimators": 5},
    "AdaBoostClassifier": {"n_estimators": 5},
    "SGDClassifier": {"loss": "log_loss"},
}
TAKE_NAN = ("RandomForest", "HistGradientBoosting", "XGB", "LGBM", "SimpleImputer")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("case", CASES)
def test_exports(case):
    classical = pytest.importorskip("benchmarks.classical")
    import lightgbm
    import xgboost
    from sklearn.pipeline import make_pipeline
    from sklearn.utils import all_estimators

    np.random.seed(0)
    task, *names = case.split()
    kinds = vars(xgboost) | vars(lightgbm) | dict(all_estimators())
    steps = [kinds[name](**OPTIONS.get(name, {})) for name in names]
    x, y, rows = (each[:400].copy() for each in classical.data())
    targets = {
        "two": np.minimum(y, 1),
        "names": np.array(["oak", "ash", "elm"])[y],
        "many": 4 * y + 2 * (x[:, 0] > 0) + (x[:, 1] > 0),
        "values": x[:, 0] * x[:, 1] + y,
    }
    if names[0].startswith(TAKE_NAN):
        for each in (x, rows):
            each[np.random.random(each.shape) < 0.05] = np.nan
    model = classical.exported(make_pipeline(*steps) if steps[1:] else steps[0], x, targets[task])
    options = onnxruntime.SessionOptions()
    # With more, it sums the trees' votes in another order, which can break a tie.
    options.intra_op_num_threads = 1
    ours = variform.InferenceSession(model.SerializeToString())
    theirs = onnxruntime.InferenceSession(model.SerializeToString(), options)
    assert [each.type for each in ours.get_outputs()] == [
        each.type for each in theirs.get_outputs()
    ]
    for feed in ({"X": rows}, {"X": rows[:1]}):
        for own, other in zip(ours.run(None, feed), theirs.run(None, feed), strict=True):
            if isinstance(other, list):
                assert list(own[0]) == list(other[0])
            elif other.dtype == object:
                assert own.tolist() == other.tolist()
                continue
            assert_same_outputs([classical.as_array(own)], [classical.as_array(other)])
