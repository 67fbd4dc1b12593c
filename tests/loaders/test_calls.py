"""The C library gives what the Python runtime gives, errors included. It runs under sanitizers."""

import numpy as np
import pytest

import variform
from tests.support.c_loader import CANCELLED, DEVICE_ERROR, INPUT_ERROR, Script, dtype_numbers
from tests.support.host_programs import Function, module_of, outcome
from tests.support.modules import VOCABULARY, sample_inputs, sample_module
from tests.support.onnx_models import parse_model
from variform.runtime.scalars import dtype_named


@pytest.fixture
def saved(tmp_path):
    def save(module):
        if isinstance(module, str):
            module = variform.compile(parse_model(module), targets="host")
        module.save(path := tmp_path / "módel 模型.vfm")
        return path

    return save


def inputs_of(*sizes, **changes):
    return list((sample_inputs(*sizes) | changes).values())


@pytest.mark.parametrize("misalignment", [None, 0, 3], ids=["file", "memory", "unaligned"])
def test_answers(saved, misalignment):
    script = Script().load(saved(sample_module()), misalignment=misalignment)
    cases = [inputs_of(*sizes) for sizes in ((2, 37), (0, 3), (8, 300), (1, 1), (8, 301))]
    for inputs in cases:
        script.run(*inputs, outputs=3)
    model = variform.load(sample_module())
    np.testing.assert_equal(script.outcomes(), [model.variant, *(list(model(*x)) for x in cases)])


def test_errors_have_pythons_messages_and_leave_the_model_usable(saved):
    bad = [
        inputs_of(2, 3, ids=np.full((2, 3), VOCABULARY)),
        inputs_of(2, 3, ids=np.zeros((5, 3), np.int64)),
        inputs_of(2, 3, ids=np.zeros(5, np.int64)),
        inputs_of(2, 3, image=np.zeros((2, 3, 9, 8), np.float32)),
        inputs_of(2, 3, ids=np.zeros((2, 3), np.float32)),
    ]
    script, model = Script().load(saved(sample_module())), variform.load(sample_module())
    for inputs in [*bad, inputs_of()]:
        script.run(*inputs, outputs=3)
    _, *errors, last = script.outcomes()
    assert errors == [(INPUT_ERROR, outcome(model, *inputs)[1]) for inputs in bad]
    np.testing.assert_equal(last, model(*inputs_of()))


def test_arguments_that_only_c_can_get_wrong(saved):
    ids, image = inputs_of()
    script = Script().load(saved(sample_module())).run(ids, outputs=3).run(ids, image, outputs=2)
    script.run(ids, image, outputs=3, entry="other")
    for shape in (2, -1), (2**40, 2**40):
        script.run(("int64", shape), image, outputs=3)
    assert [message for _, message in script.outcomes()[1:]] == [
        "got 1 inputs and room for 3 outputs; the model takes 2 and gives 3",
        "got 2 inputs and room for 2 outputs; the model takes 2 and gives 3",
        "no entry point 'other'; there are main",
        *(
            f"input 'ids' has a size that is negative or too large "
            f"(ids is {s}, image is [2, 3, 9, 9])"
            for s in ([2, -1], [2**40, 2**40])
        ),
    ]


def test_running_out_of_memory(saved):
    f = Function(("int64", ()))
    buffer = f.op("hal.allocator.allocate", size := f.load(f.inputs[0], "index"), mappable=True)
    f.finish((f.op("hal.buffer_view.create", buffer, [size]), "uint8", 1))
    script = Script().load(saved(module_of({"main": f}))).run(np.int64(10**15 + 7))
    message = "out of memory: this call needs a buffer of 1,000,000,000,000,007 bytes"
    options = {"ASAN_OPTIONS": "allocator_may_return_null=1"}
    assert script.outcomes(**options)[1] == (DEVICE_ERROR, message)


@pytest.mark.parametrize("length", [3, 50_000])
def test_outputs_that_share_memory_each_get_their_own(saved, length):
    text = """g (float[n] x) => (same, negated, again) {
        same = Identity(x)
        negated = Neg(x)
        again = Identity(negated)
    }"""
    x = np.arange(length, dtype=np.float32)
    script = Script().load(saved(text)).run(x, outputs=3).soak(2, 5).release().run(-x, outputs=3)
    _, first, (differences, _), second = script.outcomes()
    np.testing.assert_equal([first, differences, second], [[x, -x, -x], 0, [-x, x, x]])


def test_the_signature_of_every_entry_point_and_type(saved):
    functions = {}
    for name in dtype_numbers():
        f = Function((name, ("n", 2)))
        f.ports[0]["name"] = 'é "猫" 😀\n\\'
        functions[f"pass {name}"] = f.finish((f.inputs[0], name, 2))
    script = Script().load(saved(module_of(functions))).describe()
    arrays = {name: np.ones((3, 2), dtype_named(name)) for name in dtype_numbers()}
    for name, array in arrays.items():
        script.run(array, entry=f"pass {name}")
    _, ports, *results = script.outcomes()
    assert ports == [
        (f"pass {name}", port["name"], name, port["shape"])
        for name in arrays
        for port in functions[f"pass {name}"].ports + functions[f"pass {name}"].outputs
    ]
    for (result,), array in zip(results, arrays.values(), strict=True):
        assert (result.dtype, result.tobytes()) == (array.dtype, array.tobytes())


@pytest.mark.parametrize("threads", [1, 3])
def test_a_call_can_be_cancelled_before_any_dispatch(saved, threads):
    inputs, model = sample_inputs(8, 300), variform.load(sample_module())
    dispatches = len(model.profile(inputs))
    script = Script().load(saved(sample_module()), threads=threads)
    for patience in [*range(dispatches), 2 * dispatches]:
        script.run(*inputs.values(), outputs=3, patience=patience)
    _, *cancelled, last = script.outcomes()
    assert cancelled == [(CANCELLED, "the call was cancelled")] * dispatches
    np.testing.assert_equal(last, model(*inputs.values()))


def test_each_call_draws_new_random_numbers(saved):
    script = Script().load(saved("g () => (y) { y = RandomUniform<shape = [8]>() }")).run().run()
    _, (first,), (second,) = script.outcomes()
    assert len({*first, *second}) == 16


def mixed_calls(script, count):
    for seed in range(count):
        script.run(*sample_inputs(1 + seed % 3, 1 + seed * 599 % 700, seed).values(), outputs=3)
    return script.run(*inputs_of(2, 3, ids=np.full((2, 3), VOCABULARY)), outputs=3)


def test_threads_share_a_model_and_a_forked_child_uses_it(saved):
    script = mixed_calls(Script().load(saved(sample_module()), threads=3), 12).soak(4, 100).fork()
    *_, (differences, _), child_status = script.outcomes()
    assert (differences, child_status) == (0, 0)


@pytest.mark.slow
def test_a_hundred_thousand_calls_on_four_threads_keep_memory_flat(saved):
    script = mixed_calls(Script("plain").load(saved(sample_module())), 100)
    *_, (_, before), (differences, after) = script.soak(4, 2000).soak(4, 25_000).outcomes()
    print(f"\n100,000 calls from C: resident memory changed by {(after - before) / 1e6:+.1f} MB")
    assert differences == 0 and after - before < 5e6
