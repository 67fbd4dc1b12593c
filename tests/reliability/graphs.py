"""Random graphs in machine code, against the reference interpreter and ONNX Runtime."""

import os
from contextlib import suppress
from functools import partial
from unittest import mock

import numpy as np

import variform
from tests.reliability.campaign import FAULT, run_campaign
from tests.support import web
from tests.support.emulators import EmulatedArm
from tests.support.onnx_models import run_module, run_onnxruntime
from tests.support.random_graphs import ORT_ERRORS, is_float, random_graph
from variform.format import Archive
from variform.frontends.onnx import import_onnx
from variform.ir.types import F64, element_type
from variform.runtime.devices import find_device
from variform.runtime.variants import variants_of

# Of the largest value that went into a result, by the coarsest type on the way.
_TOLERANCES = {"bfloat16": 2**-4, "float16": 2**-7, "float32": 1e-4, "float64": 1e-7}
_ARM = EmulatedArm()


def check_seed(seed, targets, devices=()):
    return check_graph(random_graph(seed), targets, devices)


def _cpu_runners(module):
    """Each variant runs plainly and between guard pages, or else in an emulator."""
    device = find_device("cpu", 1).device
    for variant in variants_of(Archive(module), "cpu"):
        name = variant.name
        if name.startswith("web"):
            yield name, web.load(module, variant=name, threads=2).run
        elif not variant.lacks(device):
            yield name, variform.load(module, variant=name, threads=3).run
            with mock.patch.dict(os.environ, VARIFORM_CHECK_MEMORY="1"):
                checked = variform.load(module, variant=name)
            yield f"{name}, checked", checked.run
        elif name.startswith("aarch64"):
            yield name, partial(_ARM.run, module, name)


def _vulkan_runners(module, devices, imported):
    values = (value for op in imported.walk() for value in (*op.operands, *op.results))
    has_doubles = any(element_type(value.type) is F64 for value in values)
    for device in devices:
        try:
            yield device, variform.load(module, device=device).run
        except variform.DeviceError as error:
            if not (has_doubles and "Float64" in str(error)):
                raise


def check_graph(graph, targets, devices=()):
    """Runs on every variant of the CPU targets, and on each Vulkan device."""
    model = graph.model()
    module = variform.compile(model, targets=[*targets, *["vulkan"] * bool(devices)])
    imported, outcome = import_onnx(model), "agrees"
    runners = dict([*_cpu_runners(module), *_vulkan_runners(module, devices, imported)])
    for inputs in graph.input_sets():
        expected = _unless_refused(run_module, imported, inputs)
        for name, run in runners.items():
            try:
                outputs = _unless_refused(run, inputs)
            except variform.DeviceError as error:
                if "stops a kernel's loops" not in str(error):
                    raise
                outcome = "agrees, but a call is too long for a driver"
                continue
            _compare(graph, outputs and list(outputs.values()), expected, name, inputs)
        if expected is not None and graph.suits_onnx_runtime(inputs):
            with suppress(*ORT_ERRORS):
                _compare(graph, run_onnxruntime(model, inputs), expected, "ONNX Runtime", inputs)
    return outcome


def _unless_refused(run, *arguments):
    try:
        return run(*arguments)
    except variform.InputError:
        return None


def _compare(graph, outputs, expected, runner, inputs):
    where = f"{runner}, at {[array.shape for array in inputs.values()]}"
    if expected is None and outputs and not any(array.size for array in outputs):
        return  # The reference checks even an index that no output needs.
    assert (outputs is None) == (expected is None), (
        f"{where}: {'it' if outputs is None else 'the reference'} alone refuses the inputs"
    )
    for name, got, want in zip(graph.outputs, outputs or (), expected or (), strict=False):
        assert (got.shape, got.dtype) == (want.shape, want.dtype), (
            f"{where}: {name} is {got.dtype}{got.shape}, not {want.dtype}{want.shape}"
        )
        if is_float(want.dtype):
            got, want = got.astype(np.float64), want.astype(np.float64)
            wrong = ~np.isclose(got, want, 0, _tolerance(graph, name, want), equal_nan=True)
        else:
            wrong = got != want
        assert not wrong.any(), (
            f"{where}: {name} has {got[wrong][:3]} for {want[wrong][:3]}, "
            f"{wrong.sum()} of {wrong.size} from {np.argwhere(wrong)[0]}"
        )


def _tolerance(graph, name, expected):
    nodes = graph._replace(outputs=[name]).pruned().nodes
    arrays = [graph.values[each] for node in nodes for each in node.output]
    floats = [array for array in arrays if is_float(array.dtype)]
    largest = max(np.abs(a[np.isfinite(a)]).max(initial=1) for a in (expected, *floats))
    return float(largest) * max(_TOLERANCES[array.dtype.name] for array in floats)


def shrink(graph, check):
    """A graph that still fails `check`, and that does so no longer without any one node."""

    def fails(candidate):
        (outcome,) = run_campaign(lambda _: check(candidate), [0])
        return outcome.kind == FAULT

    while smaller := next(filter(fails, _smaller_graphs(graph)), None):
        graph = smaller
    return graph


def _smaller_graphs(graph):
    candidates = [graph._replace(outputs=node.output[:1]) for node in graph.nodes]
    candidates += [
        graph._replace(nodes=[other for other in graph.nodes if other is not node])
        for node in graph.nodes
        if not set(node.output) & set(graph.outputs)
    ]
    pruned = [each.pruned() for each in candidates]
    smaller = [each for each in pruned if len(each.nodes) < len(graph.nodes)]
    return sorted(smaller, key=lambda each: len(each.nodes))
