"""ONNX's node tests, through `variform.onnx_backend`.

`python -m tests.conformance.suite [--device vulkan] [PATTERN]` runs them and counts the outcomes.
"""

import argparse
import re
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path

import onnx
from onnx.backend.test.loader import load_model_tests

import variform
from tests.support.onnx_models import assert_same_outputs
from variform import onnx_backend

PASSES, REFUSED, DIFFERS = "passes", "refused", "differs"
# ONNX's own runner allows this for bfloat16.
BFLOAT16_TOLERANCE = 2**-6


@cache
def node_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return {case.name.removeprefix("test_"): case for case in load_model_tests(kind="node")}


def listed_outcomes():
    """The cases that don't pass on the CPU, each with its outcome."""
    outcomes, outcome = {}, None
    for line in Path(__file__).with_name("not_passing.txt").read_text().splitlines():
        if heading := re.match(rf"# ({REFUSED}|{DIFFERS}):", line):
            outcome = heading[1]
        elif line and not line.startswith("#"):
            outcomes[line] = outcome
    return outcomes


def passing_cases():
    listed = listed_outcomes()
    return [name for name in sorted(node_cases()) if name not in listed]


def one_case_per_op(position):
    """For each operator, the passing case at that fraction of the way through its own."""
    by_op = {}
    for name in passing_cases():
        if len(nodes := node_cases()[name].model.graph.node) == 1:
            by_op.setdefault(nodes[0].op_type, []).append(name)
    return [names[int(len(names) * position)] for names in by_op.values()]


def _arrays(values):
    return [onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x for x in values]


def run_case(name, device="cpu"):
    """The outcome, and the reason for it. An error that isn't one of ours passes through."""
    case = node_cases()[name]
    # One draw of ten bits can be the expected one by luck.
    data_sets = [*case.data_sets] * (8 if name.startswith("bernoulli") else 1)
    try:
        prepared = onnx_backend.prepare(case.model, device)
        results = [prepared.run(_arrays(inputs)) for inputs, _ in data_sets]
    except (variform.CompileError, variform.DeviceError) as error:
        return REFUSED, str(error)
    for actual, (_, outputs) in zip(results, data_sets, strict=True):
        expected = _arrays(outputs)
        is_coarse = any(x.dtype.name == "bfloat16" for x in expected if hasattr(x, "dtype"))
        rtol = max(case.rtol, BFLOAT16_TOLERANCE) if is_coarse else case.rtol
        try:
            assert_same_outputs(actual, expected, rtol, case.atol)
        except AssertionError as error:
            return DIFFERS, str(error)
    return PASSES, ""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--jobs", type=int)
    options = parser.parse_args()
    names = [name for name in node_cases() if re.search(options.pattern, name)]
    counts = Counter()
    with ProcessPoolExecutor(options.jobs) as pool:
        outcomes = pool.map(partial(run_case, device=options.device), names, chunksize=8)
        for name, (outcome, reason) in zip(names, outcomes, strict=True):
            counts[outcome] += 1
            if outcome != PASSES:
                print(outcome, name, " ".join(reason.split())[:160], flush=True)
    print(", ".join(f"{outcome}: {counts[outcome]}" for outcome in (PASSES, REFUSED, DIFFERS)))


if __name__ == "__main__":
    main()
