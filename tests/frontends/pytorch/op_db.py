"""PyTorch's own operator samples, against eager PyTorch: python -m tests.frontends.pytorch.op_db.

A sample is right if its results have eager's shapes, types and values, and through `torch.compile`
also eager's strides and sharing of memory. It is refused if a short `variform.Error` says why.
Where values are not defined to the last digit, these rules hold:

- Results that are uninitialized, or that change with the seed, need only their shape and type.
- Where the positions that `topk` or a median gives differ, they must hold the same values.
- A sort that needn't be stable may give what eager's stable one does.
- Floats agree to `TOLERANCE`, with eager's result or with the one that eager gives in `float64`.
"""

import argparse
import copy
import gc
import json
import logging
import multiprocessing
import random
import re
import sys
import warnings
from collections import Counter, defaultdict
from functools import cache
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import torch
from torch.testing._internal import common_methods_invocations as catalogue
from torch.utils import _pytree as pytree

import variform
from tests.support.pytorch import TOLERANCE, memory_layout

DTYPES = (torch.float32, torch.int64, torch.bool)
# The last is `torch.compile` with every size symbolic.
ROUTES = ("variform.compile", "torch.compile", "dynamic")
# Many samples share a graph, because much of the cost of a compile is fixed.
BATCH = 32
LONGEST_MESSAGE = 1000
UNINITIALIZED = re.compile(r"(new_)?empty(_like|_strided|_permuted)?|resize_(as_)?")
PICKING = ("topk", "kthvalue", "median", "nanmedian")


class Verdict(NamedTuple):
    """`kind` is "right", "refused", "wrong", or "skipped" if PyTorch itself fails."""

    kind: str
    detail: str = ""


@cache
def operators():
    return {op.full_name: op for op in catalogue.op_db}


def call_unseeded(op, *args, **kwargs):
    """Takes the place of the wrapper that seeds random operators, which can't be traced."""
    return op(*args, **kwargs)


class Sample(torch.nn.Module):
    """One call, as a function of its tensors."""

    def __init__(self, op, label, given):
        super().__init__()
        self.op, self.label, self.training = op, label, False
        self.leaves, self.tree = pytree.tree_flatten(((given.input, *given.args), given.kwargs))
        self.tensors = [leaf for leaf in self.leaves if torch.is_tensor(leaf)]

    def arguments(self, tensors):
        rest = iter(tensors)
        leaves = [next(rest) if torch.is_tensor(leaf) else leaf for leaf in self.leaves]
        return pytree.tree_unflatten(leaves, self.tree)

    def forward(self, *tensors):
        args, kwargs = self.arguments(tensors)
        results = pytree.tree_leaves(self.op.op(*args, **kwargs))
        return [as_real_tensor(each) for each in results if each is not None]

    def inputs(self):
        return [copy.deepcopy(x) if x.layout == torch.strided else x.clone() for x in self.tensors]

    def eager(self, seed, tensors):
        torch.default_generator.manual_seed(seed)
        return self(*tensors)

    def prepare(self):
        self.given = self.inputs()
        self.expected = self.eager(0, self.given)
        used = torch.get_rng_state()
        self.is_defined = not UNINITIALIZED.fullmatch(self.op.name)
        if not torch.equal(used, torch.default_generator.manual_seed(0).get_state()):
            others = (self.eager(seed, self.inputs()) for seed in range(1, 33))
            self.is_defined = not any(differences(each, self.expected) for each in others)


def as_real_tensor(result):
    if not torch.is_tensor(result):
        return torch.scalar_tensor(result, dtype=torch.float64)
    return torch.view_as_real(result.resolve_conj()) if result.is_complex() else result


class Batch(torch.nn.Module):
    def __init__(self, samples):
        super().__init__()
        self.training, self.failing = False, None
        for number, sample in enumerate(samples):
            self.add_module(str(number), sample)

    def forward(self, inputs):
        return [each(*tensors) for each, tensors in zip(self.children(), inputs, strict=True)]


def samples_of(name, most=None, route=None):
    """All of an operator's samples, or a seeded choice of `most` for each type."""
    op, samples = operators()[name], []
    for dtype in (dtype for dtype in DTYPES if dtype in op.supported_dtypes("cpu")):
        torch.manual_seed(0)
        given = list(enumerate(op.sample_inputs("cpu", dtype)))
        # A larger choice holds every smaller one, so a journal can grow.
        random.Random(f"{name} {dtype}").shuffle(given)
        if route == "variform.compile":
            given.reverse()  # The routes share their lowerings, so each starts with other samples.
        samples += [Sample(op, f"{dtype} {number}", each) for number, each in given[:most]]
    return samples


def differences(actual, expected):
    try:
        torch.testing.assert_close(actual, expected, equal_nan=True, **tolerances(expected))
    except AssertionError as error:
        return " ".join(str(error).split())[:300]
    return ""


def tolerances(expected):
    return TOLERANCE if all(x.is_floating_point() for x in pytree.tree_leaves(expected)) else {}


def judge_values(sample, actual):
    for at, (ours, theirs) in enumerate(zip(actual, sample.expected, strict=True)):
        if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
            return (
                f"result {at} is {ours.dtype}{[*ours.shape]}, not {theirs.dtype}{[*theirs.shape]}"
            )
        problem = sample.is_defined and differences(ours, theirs)
        if (
            problem
            and not picks_equal_values(sample, actual, at)
            and not is_stable_order(sample, ours)
            and not is_exact(sample, ours, at)
        ):
            return f"result {at}: {problem}"
    return ""


def picks_equal_values(sample, actual, at):
    if sample.op.name not in PICKING or at != 1:
        return False
    (x, *rest), options = sample.arguments(sample.tensors)
    rest = rest[1:] if sample.op.name in ("topk", "kthvalue") else rest
    axis = rest[0] if rest else options.get("dim", -1)
    values, positions = (y if y.dim() == x.dim() else y.unsqueeze(axis) for y in actual)
    are_distinct = positions.sort(axis).values.diff(dim=axis).all()
    return are_distinct and not differences(x.gather(axis, positions), values)


def is_stable_order(sample, ours):
    if sample.op.name not in ("sort", "argsort"):
        return False
    (x, *rest), options = sample.arguments(sample.tensors)
    options = dict(zip(("dim", "descending"), rest, strict=False)) | options | {"stable": True}
    return not differences(ours, torch.argsort(x, **options))


def is_exact(sample, ours, at):
    """Whether it is eager's own rounding that is off."""
    if ours.dtype != torch.float32:
        return False
    try:
        wide = [x.double() if x.dtype == torch.float32 else x for x in sample.inputs()]
        exact = sample.eager(0, wide)[at]
    except RuntimeError:
        return False
    return not differences(ours, exact.float())


def judge_memory(actual, inputs, expected, given):
    ours, theirs = memory_layout(actual, inputs), memory_layout(expected, given)
    return "" if ours == theirs else f"owners, offsets and strides are {ours}, not {theirs}"


def run_ahead_of_time(samples, inputs):
    module = variform.compile(Batch(samples), (inputs,), targets="host")
    with variform.load(module, threads=1) as model:
        pairs = zip(model.inputs, pytree.tree_leaves(inputs), strict=True)
        outputs = model.run({spec.name: x.numpy() for spec, x in pairs})
    results = [[] for _ in samples]
    for name, array in outputs.items():
        is_brain = array.dtype.name == "bfloat16"
        x = (
            torch.from_numpy(array.view("int16")).view(torch.bfloat16)
            if is_brain
            else torch.from_numpy(array)
        )
        results[int(name.split(".")[1])].append(x)
    return results


def run_in_place(samples, inputs, dynamic):
    torch.compiler.reset()
    # Dynamo needn't understand the catalogue's Python; the operators inside are still traced.
    opaque = torch.compiler.allow_in_graph(lambda inputs: Batch(samples)(inputs))
    with torch._dynamo.config.patch(
        capture_dynamic_output_shape_ops=True, capture_scalar_outputs=True
    ):
        return torch.compile(
            lambda x: opaque(x), backend="variform", fullgraph=True, dynamic=dynamic
        )(inputs)


def judge_batch(samples, route):
    if not samples:
        return {}
    inputs = [sample.inputs() for sample in samples]
    try:
        if route == ROUTES[0]:
            results = run_ahead_of_time(samples, inputs)
        else:
            results = run_in_place(samples, inputs, route == "dynamic")
    except Exception as error:
        return judge_failure(samples, route, error)
    verdicts = {}
    for sample, actual, tensors in zip(samples, results, inputs, strict=True):
        problem = judge_values(sample, actual)
        if route != ROUTES[0] and not problem:
            problem = judge_memory(actual, tensors, sample.expected, sample.given)
            problem = problem or (sample.is_defined and differences(tensors, sample.given))
        verdicts[sample.label] = Verdict("wrong", problem) if problem else Verdict("right")
    return verdicts


def judge_failure(samples, route, error):
    message = str(error)
    is_ours = isinstance(error, variform.Error)
    named = {
        samples[int(number)].label: Verdict("refused", cause)
        for cause, numbers in re.findall(
            r"(\S.* is not supported); it is used in ([\d, ]+)", message
        )
        for number in numbers.split(",")
        if is_ours
    }
    if named:
        return named | judge_batch([s for s in samples if s.label not in named], route)
    if len(samples) > 1:
        step = 1 if len(samples) <= 8 else len(samples) // 4
        parts = (judge_batch(samples[at : at + step], route) for at in range(0, len(samples), step))
        return {label: verdict for part in parts for label, verdict in part.items()}
    if is_ours and len(message) <= LONGEST_MESSAGE:
        return {samples[0].label: Verdict("refused", message)}
    is_untraceable = route != ROUTES[0] and not is_traceable(samples[0], route)
    return {samples[0].label: Verdict("skipped" if is_untraceable else "wrong", repr(error)[:300])}


def is_traceable(sample, route):
    """Whether `torch.compile` gets as far as a back end."""
    compile = torch.compile
    with mock.patch(
        "torch.compile", lambda f, **options: compile(f, **options | {"backend": "aot_eager"})
    ):
        try:
            run_in_place([sample], [sample.inputs()], route == "dynamic")
        except Exception:
            return False
    return True


def judge(samples, route):
    """A verdict for the label of each sample."""
    verdicts, ready = {}, []
    with (
        torch.no_grad(),
        warnings.catch_warnings(action="ignore"),
        mock.patch.object(catalogue, "wrapper_set_seed", call_unseeded),
    ):
        for sample in samples:
            try:
                sample.prepare()
                ready.append(sample)
            except Exception as error:
                verdicts[sample.label] = Verdict("skipped", repr(error)[:300])
        for at in range(0, len(ready), BATCH):
            verdicts |= judge_batch(ready[at : at + BATCH], route)
    return verdicts


def read_journal(path):
    """The verdicts for each route and operator."""
    found = defaultdict(dict)
    for route, name, verdicts in map(json.loads, path.read_text().splitlines()):
        found[route, name] |= verdicts
    return found


def record(path, route, name, verdicts):
    with path.open("a") as journal:
        print(json.dumps([route, name, verdicts]), file=journal)


def sweep(path, route, names, most=None):
    """Judges the samples that the journal lacks. A crash takes only one operator with it."""
    path.touch()
    done = read_journal(path)
    # This imports and builds all that the forks will need.
    judge(samples_of("add", 1), route)
    gc.freeze()
    for name in names:
        samples = [
            each for each in samples_of(name, most, route) if each.label not in done[route, name]
        ]
        if not samples:
            continue
        fork = multiprocessing.get_context("fork").Process(
            target=lambda n, s: record(path, route, n, judge(s, route)), args=(name, samples)
        )
        fork.start()
        fork.join()
        if fork.exitcode:
            crash = Verdict("wrong", f"the process ended with {fork.exitcode}")
            record(path, route, name, {each.label: crash for each in samples})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("journal", type=Path, help="keeps the verdicts, so that a run can resume")
    parser.add_argument("operators", nargs="*", help="by default, all")
    parser.add_argument("--route", choices=ROUTES, default=ROUTES[0])
    parser.add_argument("--most", type=int, help="samples for each operator and type")
    options = parser.parse_args()
    logging.disable(logging.CRITICAL)
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    sweep(options.journal, options.route, options.operators or operators(), options.most)
    counts = Counter()
    for (route, name), verdicts in read_journal(options.journal).items():
        for label, (kind, detail) in verdicts.items():
            counts[route, label.split()[0], kind] += 1
            if kind == "wrong":
                print(f"{route}, {name}, {label}: {detail}")
    for (route, dtype, kind), count in sorted(counts.items()):
        print(f"{route:17} {dtype:14} {kind:8} {count:6}")
    return any(kind == "wrong" for _, _, kind in counts)


if __name__ == "__main__":
    sys.exit(main())
