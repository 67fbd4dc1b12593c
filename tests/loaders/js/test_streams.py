"""The JavaScript loader's streams."""

import numpy as np
import pytest

import variform
from tests.support import decoders, web
from tests.support.host_programs import outcome
from tests.support.onnx_models import parse_model


def compiled(model):
    return variform.compile(model, targets="host,web", state="auto")


@pytest.mark.slow
def test_a_stream_gives_what_pythons_does():
    module = compiled(decoders.attention())
    ours, pythons = web.load(module, threads=2).stream(), variform.load(module).stream()
    for inputs in decoders.attention_steps([3, 1, 70, 1, 200, 1]):
        np.testing.assert_allclose(ours.run(inputs)["y"], pythons.run(inputs)["y"], 1e-4, 1e-5)
    assert ours.truncate() == 276


def test_it_is_copied_and_cut_back_and_outlives_failures():
    model = web.load(compiled(decoders.history()))

    def total(runner, rows):
        return runner.run({"x": np.ones((rows, 3), np.float32)})["y"][0, 0]

    first = model.stream()
    assert [total(model, 100), total(model, 100), total(first, 100)] == [100] * 3
    second, message = first.stream(), "can't cut a stream of length 100 back to 101"
    assert outcome(second.truncate, 101) == (variform.InputError, message)
    assert second.truncate(10) == 10
    with pytest.raises(variform.InputError, match=r"shape \[n, 3\], but has \[1, 2\]"):
        second.run({"x": np.ones((1, 2), np.float32)})
    assert [total(second, 100), total(first, 1), total(second, 1)] == [110, 101, 111]
    assert [first.truncate(0), total(first, 2), first.truncate()] == [0, 2, 2]


def test_recurrent_state_takes_its_batch_from_the_first_call_that_succeeds():
    stream, x = web.load(compiled(parse_model(decoders.RECURRENT))).stream(), np.ones((3, 4), "f")
    with pytest.raises(variform.InputError):
        stream.run({"x": x[:2], "pick": 5})
    results = [stream.run({"x": x, "pick": 0})["y"] for _ in range(2)]
    np.testing.assert_allclose(results, [np.tanh(x), np.tanh(np.tanh(x) + 1)], rtol=1e-6)


def test_streams_that_end_or_are_dropped_leave_no_memory_behind(tmp_path):
    compiled(decoders.history()).save(tmp_path / "history.vfm")
    script = """async (path) => {
      const { InferenceSession, Tensor } = await import("./variform/variform.mjs");
      const [Memory, made, sizes] = [WebAssembly.Memory, [], []];
      WebAssembly.Memory = function (limits) {
        made.push(new Memory(limits));
        return made.at(-1);
      };
      const session = await InferenceSession.create(path);
      WebAssembly.Memory = Memory;
      const x = new Tensor(new Float32Array(30000), [10000, 3]);
      const use = async (stream, resets) => {
        for (let call = 0; call < 5; call++) await stream.run({ x });
        await (await stream.copy()).reset();
        if (resets) await stream.reset();
      };
      for (let turn = 0; turn < 30; turn++) {
        await use(session.stream(), turn % 2);
        await session.run({ x });
        gc();
        await new Promise((done) => setTimeout(done, 2));
        sizes.push(made.at(-1).buffer.byteLength);
      }
      await session.release();
      return sizes;
    }"""
    sizes = web.shared_node().evaluate(script, str(tmp_path / "history.vfm"))
    assert sizes[-1] - sizes[5] < 3e6
