"""Classical models in a session, beside ONNX Runtime's: python -m benchmarks.classical."""

import argparse
import itertools
import statistics
import time
import warnings
from functools import cache

import numpy as np
import onnxmltools
from lightgbm import LGBMClassifier
from onnxmltools.convert.common.data_types import FloatTensorType
from skl2onnx import to_onnx
from sklearn import datasets, ensemble, linear_model, neighbors, neural_network, svm
from xgboost import XGBClassifier

import variform
from benchmarks import contenders
from benchmarks.cases import TOLERANCE, relative_error
from benchmarks.race import WrongAnswer
from benchmarks.timing import interleave, median_ratio

_FEATURES, _TRAINING_ROWS, _ROWS = 30, 3000, 1000
# A call on one row is too short to time alone.
_CALLS_OF_ONE_ROW = 100
# Each is a model to fit, and its number of classes, or 0 for a regressor.
MODELS = {
    "forest": (ensemble.RandomForestClassifier(100, random_state=0), 3),
    "forest-binary": (ensemble.RandomForestClassifier(100, max_depth=10, random_state=0), 2),
    "forest-regressor": (ensemble.RandomForestRegressor(100, max_features=5, random_state=0), 0),
    "boosted": (ensemble.GradientBoostingClassifier(n_estimators=200, random_state=0), 2),
    "boosted-regressor": (
        ensemble.GradientBoostingRegressor(n_estimators=200, max_depth=6, random_state=0),
        0,
    ),
    "histogram": (ensemble.HistGradientBoostingClassifier(max_iter=200, random_state=0), 2),
    "xgboost": (XGBClassifier(), 3),
    "lightgbm": (LGBMClassifier(verbose=-1), 2),
    "logistic": (linear_model.LogisticRegression(), 3),
    "svc": (svm.SVC(), 3),
    "mlp": (neural_network.MLPClassifier(max_iter=20, random_state=0), 3),
    "neighbours": (neighbors.KNeighborsClassifier(), 3),
}


@cache
def data():
    """Rows and their classes to fit to, and other rows to run."""
    count = _TRAINING_ROWS + _ROWS
    x, y = datasets.make_classification(
        count, _FEATURES, n_informative=15, n_classes=3, random_state=0
    )
    x = x.astype(np.float32)
    return x[:_TRAINING_ROWS], y[:_TRAINING_ROWS], x[_TRAINING_ROWS:]


def exported(model, x, y):
    """Fits a model, and converts it with the default options. Its input is called X."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model.fit(x, y)
        package = type(model).__module__.partition(".")[0]
        if package == "sklearn":
            return to_onnx(model, x[:1], target_opset={"": 21, "ai.onnx.ml": 3})
        convert = getattr(onnxmltools, f"convert_{package}")
        return convert(model, initial_types=[("X", FloatTensorType([None, x.shape[1]]))])


def as_array(output):
    return (
        np.float32([list(row.values()) for row in output]) if isinstance(output, list) else output
    )


def _check(name, run, source, rows):
    # On several threads, ONNX Runtime sums the trees' votes in another order, which breaks ties.
    runners = run, contenders.load_onnxruntime(source.SerializeToString(), 1)
    for ours, theirs in zip(*(map(as_array, run({"X": rows})) for run in runners), strict=True):
        is_label = theirs.dtype.kind != "f"
        if (ours != theirs).any() if is_label else relative_error([ours], [theirs]) > TOLERANCE:
            raise WrongAnswer(f"{name}: the {'labels' if is_label else 'scores'} differ")


def _calls(run, batches, count):
    feeds = itertools.cycle([{"X": batch} for batch in batches])

    def call():
        for feed in itertools.islice(feeds, count):
            run(feed)

    return call


def race(name, threads, rounds):
    (model, classes), (x, y, rows) = MODELS[name], data()
    targets = np.minimum(y, classes - 1) if classes else x[:, 0] * x[:, 1] + y
    source = exported(model, x, targets)
    start = time.process_time()
    variform.compile(source, targets=["host"])
    seconds = time.process_time() - start
    print(f"{name}: {source.ByteSize() / 1e6:.1f} MB, compiled in {seconds:.1f} CPU-s")
    loaders = {"variform": contenders.load_session, "onnxruntime": contenders.load_onnxruntime}
    runners = {own: load(source.SerializeToString(), threads) for own, load in loaders.items()}
    _check(name, runners["variform"], source, rows)
    # A CPU learns the branches that one row takes, which flatters code that has branches.
    cases = {
        "the same row": ([rows[:1]], _CALLS_OF_ONE_ROW),
        "a new row": (rows[:, None], _CALLS_OF_ONE_ROW),
        f"{len(rows)} rows": ([rows], 1),
    }
    for case, (batches, count) in cases.items():
        times = interleave(
            {own: _calls(run, batches, count) for own, run in runners.items()}, rounds
        )
        ours, theirs = (1e6 * statistics.median(series) / count for series in times.values())
        ratio = median_ratio(*times.values())
        print(f"  {case:13}{ours:9.1f} µs, {ratio:.2f} of ONNX Runtime's {theirs:.1f}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help=f"of {', '.join(MODELS)}; by default all")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    if unknown := set(options.models) - set(MODELS):
        parser.error(f"there is no model {min(unknown)!r}")
    for name in options.models or MODELS:
        race(name, options.threads, options.rounds)


if __name__ == "__main__":
    main()
