"""Compiled host programs from Python: beside the interpreter, cancelled, and their memory."""

import ctypes
import itertools
import sys
import threading

import numpy as np
import pytest

import variform
from tests.support.host_programs import BothWays, Function, module_of
from tests.support.modules import VOCABULARY, run_bare_python, sample_inputs, sample_module
from tests.support.onnx_models import parse_model
from tests.support.random_graphs import random_graph
from tests.support.seeds import seeds
from variform.format import Archive
from variform.runtime.cpu import abi
from variform.runtime.cpu.device import executable_format
from variform.runtime.cpu.features import FEATURE_BITS, cpu_features
from variform.runtime.cpu.image import MappedImage, foreign_function
from variform.runtime.cpu.native import calls
from variform.runtime.cpu.native.contexts import context_words
from variform.runtime.devices import architecture
from variform.runtime.stopping import stop_check

GROWING = """g (float[n] x, int64 trips, int64 end) => (float[m] y, float[k] part) {
    y = Loop(trips, , x) <body = b (int64 i, bool on, float[a] v) => (go, float[b] w) {
        go = Identity(on)
        top = ReduceMax<keepdims = 0>(v)
        is_small = Less(top, nine)
        w = If(is_small) <
            then_branch = t () => (p) { more = Add(x, top) p = Concat<axis = 0>(v, more) },
            else_branch = e () => (q) { q = Neg(v) }>
    }>
    ends = Unsqueeze(end, zero)
    part = Slice(y, minus_two, ends)
}"""


def compiled(text, **constants):
    return variform.compile(parse_model(text, **constants), targets="host")


def test_loops_branches_and_slices_to_the_ends_of_the_integers():
    both = BothWays(compiled(GROWING, nine=np.float32(9), zero=[0], minus_two=[-2]))
    for n, trips, end in itertools.product((1, 3, 20_000), (0, 1, 9), (-(2**63), -1, 2**63 - 1)):
        y, part = both(np.ones(n, np.float32), trips, end)
        np.testing.assert_array_equal(part, y[-2:end])


@pytest.mark.parametrize("seed", seeds(3, 150))
def test_random_graphs_give_the_interpreters_bits(seed):
    graph = random_graph(seed)
    both = BothWays(variform.compile(graph.model(), targets="host"))
    for inputs in graph.input_sets():
        both(*(inputs[spec.name] for spec in both.compiled.inputs))


def test_errors_are_the_interpreters():
    both, (ids, image) = BothWays(sample_module()), sample_inputs().values()
    for bad in ids + VOCABULARY, ids[:1], ids[0], ids[None]:
        assert both(bad, image)[0] is variform.InputError
    assert both(ids, image[:, :2])[0] is variform.InputError


def test_a_profile_is_the_interpreters_but_for_its_times():
    both = BothWays(sample_module(), threads=2)
    for sizes in (2, 37), (8, 300):
        models, inputs = (both.compiled, both.interpreted), sample_inputs(*sizes)
        ours, theirs = (model.profile(inputs) for model in models)
        untimed = [[row._replace(seconds=0, spans=()) for row in rows] for rows in (ours, theirs)]
        assert untimed[0] == untimed[1] and all(row.seconds > 0 and row.spans for row in ours)


def test_a_profile_names_the_commands_of_each_branch_and_trip():
    both = BothWays(compiled(GROWING, nine=np.float32(9), zero=[0], minus_two=[-2]))
    inputs = {"x": np.ones(3, np.float32), "trips": 12, "end": -1}
    models = both.compiled, both.interpreted
    ours, theirs = ([(t.name, t.source, t.bytes) for t in m.profile(inputs)] for m in models)
    assert ours == theirs and len(ours) > 24


def test_a_call_runs_no_python_for_its_trips():
    model = variform.load(
        compiled(GROWING, nine=np.float32(9), zero=[0], minus_two=[-2]), threads=1
    )
    counts = []

    def count_events(trips):
        inputs, events = (np.ones(1, np.float32), np.array(trips), np.array(0)), []
        model(*inputs)
        sys.setprofile(lambda *event: events.append(event))
        model(*inputs)
        sys.setprofile(None)
        counts.append(len(events))

    # Only the main thread is asked about Ctrl-C.
    for trips in 1, 500:
        (thread := threading.Thread(target=count_events, args=[trips])).start()
        thread.join()
    assert counts[0] == counts[1]


def test_generated_code_finds_the_features_that_python_does():
    archive = Archive(sample_module())
    host = archive.manifest["hosts"][executable_format(architecture())]
    image, words = MappedImage(archive.read(host["code"])), context_words({})
    detect, enter = (image.address + host["symbols"][name] for name in ("detect", "enter"))
    assert foreign_function(detect, enter)(words) == 0
    found = {
        name: words[abi.CONTEXT["features"]] >> at & 1
        for at, name in enumerate(FEATURE_BITS["x86_64"])
    }
    assert found == (cpu_features() if architecture() == "x86_64" else dict.fromkeys(found, 0))


@pytest.mark.parametrize("threads", [1, 3])
def test_a_call_can_be_stopped_before_any_dispatch(threads, monkeypatch):
    monkeypatch.setattr(calls, "_POLL_NANOSECONDS", 0)
    model, inputs = variform.load(sample_module(), threads=threads), sample_inputs(8, 300)
    expected = model.run(inputs)
    for patience in range(len(model.profile(inputs))):
        token = stop_check.set(list(range(patience)).pop)
        with pytest.raises(IndexError):
            model.run(inputs)
        stop_check.reset(token)
        np.testing.assert_equal(model.run(inputs), expected)


def endless():
    f = Function(("bool", ()))
    with f.block() as before:
        before[2].append(f.load(f.inputs[0], "i1"))
    f.do("scf.while", [], blocks=[before, [[], [], []]])
    return module_of({"main": f.finish((f.inputs[0], "bool", 0))})


def test_ctrl_c_ends_a_loop_that_never_would(tmp_path):
    endless().save(tmp_path / "model.vfm")
    script = """
import signal, threading, variform
signal.signal(signal.SIGINT, signal.default_int_handler)
model = variform.load("model.vfm")
for _ in range(20):
    try:
        threading.Timer(0.005, signal.raise_signal, [signal.SIGINT]).start()
        model(True)
    except KeyboardInterrupt:
        print(model(False))
"""
    result = run_bare_python(script, tmp_path)
    assert (result.stdout.split(), result.stderr) == (["False"] * 20, "")


def filling():
    """Gives as many bytes as it is asked for, and fails after that if it is told to."""
    f = Function(("int64", ()), ("bool", ()))
    size, zero = f.load(f.inputs[0], "index"), f.constant(0)
    buffer = f.op("hal.allocator.allocate", size, mappable=True)
    commands, fill = f.op("hal.command_buffer.create", slots=0), {"pattern_bytes": 1, "origin": ""}
    f.do("hal.command_buffer.fill_buffer", commands, buffer, zero, size, pattern=7, **fill)
    f.do("hal.command_buffer.finalize", commands)
    f.do("hal.device.queue.execute", commands, [])
    f.do("cf.assert", f.load(f.inputs[1], "i1"), message="told to")
    view = f.op("hal.buffer_view.create", buffer, [size])
    return variform.load(module_of({"main": f.finish((view, "uint8", 1))}), threads=1)


def test_a_result_is_reused_only_once_its_last_view_is_gone():
    model = filling()
    first = model(400_000, True)
    address, views = first.ctypes.data, [first[5:].reshape(5, -1).T, memoryview(first)]
    del first
    others = []
    while views:
        others.append(model(400_000, True))
        assert others[-1].ctypes.data != address
        views.pop()
    assert model(400_001, True).ctypes.data == address


def test_results_outlive_their_model_and_die_without_running_python():
    """Python prints and ignores a KeyboardInterrupt that it raises in a finalizer."""
    with filling() as model:
        array, events = model(400_000, True), []
    assert array.flags.writeable and array.ctypes.data % 64 == 0 and (array == 7).all()
    sys.setprofile(lambda frame, event, argument: events.append(event))
    del array
    sys.setprofile(None)
    assert "call" not in events


def allocated_bytes():
    """Of glibc's heaps and its own mappings."""
    if not hasattr(libc := ctypes.CDLL(None) if sys.platform == "linux" else None, "mallinfo2"):
        pytest.skip("it asks glibc")

    class Facts(ctypes.Structure):
        _fields_ = (("words", ctypes.c_size_t * 10),)

    libc.mallinfo2.restype = Facts
    words = libc.mallinfo2().words
    return words[4] + words[7]


MEGABYTE = 1 << 20


def test_failed_calls_leak_nothing_and_closing_frees_the_rest():
    model = filling()
    before = allocated_bytes()
    for _ in range(50):
        with pytest.raises(variform.InputError, match="told to") as caught:
            model(8 * MEGABYTE, False)
    assert 8 * MEGABYTE < allocated_bytes() - before < 14 * MEGABYTE
    del caught
    model.close()
    assert allocated_bytes() - before < MEGABYTE


def test_growing_or_hoarded_results_leave_little_behind():
    model = filling()
    before = allocated_bytes()
    for size in range(100_000, 16 * MEGABYTE, 100_000):
        model(size, True)
    hoard = [model(4 * MEGABYTE, True) for _ in range(50)]
    hoard.clear()
    assert allocated_bytes() - before < 4 * 16 * MEGABYTE
