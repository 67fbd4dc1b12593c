"""The JavaScript loader gives what the Python runtime gives, errors included."""

import json
import subprocess
import zipfile

import numpy as np
import pytest

import variform
from benchmarks.web import engines
from tests.fixtures.releases import RELEASES
from tests.support import web
from tests.support.c_loader import dtype_numbers
from tests.support.host_programs import Function, manifest_of, module_of, outcome, with_entries
from tests.support.modules import VOCABULARY, sample_inputs, sample_module
from tests.support.onnx_models import assert_same_outputs, parse_model
from tests.support.seeds import slow
from variform.format import MANIFEST, WEIGHTS, Archive
from variform.runtime.scalars import dtype_named

BOTH = "host,web"
# Runs a function's body with the library, the sample module's session, and inputs for it.
SCRIPT = """async (given) => {{
  const ort = await import("./variform/variform.mjs");
  const {{ InferenceSession, Tensor }} = ort;
  ort.env.wasm.numThreads = 2;
  const feeds = (batch, length) => ({{
    ids: new Tensor("int64", new BigInt64Array(batch * length), [batch, length]),
    image: new Tensor(new Float32Array(batch * 243).fill(1), [batch, 3, 9, 9]),
  }});
  const failure = async (call) => {{
    try {{ await call() }} catch (error) {{ return `${{error.name}}: ${{error.message}}` }}
  }};
  {body}
}}"""


@pytest.fixture
def path(tmp_path):
    sample_module(BOTH).save(tmp_path / "módel 模型.vfm")
    return tmp_path / "módel 模型.vfm"


def script(body, argument=None, engine=None):
    return (engine or web.shared_node()).evaluate(SCRIPT.format(body=body), argument)


def loading(path, **options):
    return outcome(lambda: engines.Session(web.shared_node(), path, **options).variant)


def assert_right(model, inputs):
    outputs, expected = model.run(inputs), variform.load(sample_module(BOTH)).run(inputs)
    assert list(outputs) == list(expected)
    assert_same_outputs(list(outputs.values()), list(expected.values()), 1e-4, 1e-5)


@pytest.mark.parametrize("variant", web.VARIANTS)
def test_each_variant_gives_the_cpus_answers(variant):
    model = web.load(sample_module(BOTH), threads=3, variant=variant)
    assert (model.variant, model.threads) == (variant, 3 if "atomics" in variant else 1)
    for sizes in (2, 37), (0, 3), (8, 300), (1, 1), (8, 301):
        assert_right(model, sample_inputs(*sizes))


def test_the_engine_gets_only_the_first_variant_that_it_can_run(path, tmp_path):
    watch = """const [compile, seen] = [WebAssembly.compile, []];
      WebAssembly.compile = (bytes) => (seen.push(bytes.length), compile(bytes));
      ort.env.wasm.numThreads = given[1];
      const { variant } = await InferenceSession.create(given[0]);
      WebAssembly.compile = compile;
      return [variant, seen];"""
    archive, chosen = Archive(path), []
    host = archive.manifest["hosts"]["flat-wasm32"]
    for relaxed in True, False:
        with engines.node(engines.prepare_folder(tmp_path), relaxed) as node:
            for threads in 2, 1:
                name, sizes = script(watch, [str(path), threads], node)
                (row,) = (each for each in host["variants"] if each["name"] == name)
                start, whole = row["executor"]["start"], len(archive.read(row["code"]))
                assert sizes == [len(archive.read(host["code"]))] * 2 + [start, whole - start]
                chosen.append(name)
            refusal = outcome(lambda: engines.Session(node, path, variant=web.VARIANTS[1]))
    if subprocess.check_output(["node", "--version"], text=True).startswith("v20."):
        assert chosen == web.VARIANTS
        assert refusal[1].endswith("the variant web+relaxed-simd: it needs relaxed-simd")
    else:
        assert chosen == web.VARIANTS[:2] * 2


def test_wrong_inputs_get_pythons_messages_and_leave_the_model_usable():
    good = sample_inputs(2, 3)
    bad = [
        good | {"ids": np.full((2, 3), VOCABULARY)},
        good | {"ids": np.full((2, 3), 2**32)},
        good | {"ids": np.zeros((5, 3), np.int64)},
        good | {"ids": np.zeros(5, np.int64)},
        good | {"ids": np.zeros((2, 3), np.float32)},
        good | {"ids": np.full((2, 3), 2**63, np.uint64)},
        good | {"image": np.zeros((2, 3, 9, 8), np.float32)},
        good | {"image": np.full((2, 3, 9, 9), 1e300)},
        good | {"image": np.full((2, 3, 9, 9), 2**24 + 1)},
        {"ids": good["ids"], "it's": good["image"]},
        {},
    ]
    model, python = web.load(sample_module(BOTH), threads=2), variform.load(sample_module(BOTH))
    for inputs in bad:
        assert outcome(model.run, inputs) == (variform.InputError, outcome(python.run, inputs)[1])
    assert_right(model, {"ids": good["ids"].astype("i4"), "image": good["image"].astype("f8") / 3})


def test_mistakes_that_only_javascript_can_make(path):
    body = """const session = await InferenceSession.create(given);
      const calls = [
        () => new Tensor("float32", [1, 2, 3], [2, 2]),
        () => new Tensor("float32", new Int32Array(1)),
        () => new Tensor("float32", [1], [-1]),
        () => new Tensor("string", ["a"]),
        () => new Tensor([1, 2]),
        () => session.run({ ...feeds(1, 1), ids: [[1]] }),
        () => session.run(feeds(1, 1), ["txt"]),
        () => InferenceSession.create(7),
        () => InferenceSession.create(given, { entry: "other" }),
        () => InferenceSession.create(given, { variant: "z80" }),
        () => InferenceSession.create(given, { signal: AbortSignal.abort(new Error("enough")) }),
        () => ((ort.env.wasm.numThreads = 1.5), InferenceSession.create(given)),
        () => session.release().then(() => session.release()).then(() => session.run(feeds(1, 1))),
      ];
      const messages = [];
      for (const call of calls) messages.push(await failure(call));
      return messages;"""
    assert script(body, str(path)) == [
        "InputError: a tensor of shape [2, 2] needs data of length 4, not 3",
        "InputError: the data of a float32 tensor must be a Float32Array",
        "InputError: a tensor's dims must be an array of whole numbers",
        "InputError: a tensor can't have the type string",
        "InputError: a tensor needs a type, or a typed array to take it from",
        "InputError: input 'ids' is not a Tensor",
        "InputError: there is no output 'txt'; there are text, map, half",
        "LoadError: expected an address or a module's bytes, not number",
        "InputError: no entry point 'other'; there are main",
        f"DeviceError: {path} has no web variant named 'z80'; it has {', '.join(web.VARIANTS)}",
        "Error: enough",
        "DeviceError: env.wasm.numThreads must be a whole number from 1 to 1024",
        "InputError: the session has been released",
    ]


def test_the_forms_of_onnx_runtimes_interface(path):
    body = """const bytes = (await import("node:fs")).readFileSync(given);
      const padded = Uint8Array.from([0, 0, 0, ...bytes, 0]).buffer;
      const drip = new ReadableStream({ start(to) {
        for (let at = 0; at < bytes.length; at += 37) to.enqueue(bytes.subarray(at, at + 37));
        to.close();
      } });
      const url = (await import("node:url")).pathToFileURL(given);
      const sources = [[url], [bytes], [new Uint8Array(bytes).buffer, {}], [new Blob([bytes])],
        [padded, 3, bytes.length, {}], [new Response(drip)]];
      const sums = [];
      for (const source of sources) {
        const each = await ort.default.InferenceSession.create(...source);
        sums.push((await each.run(feeds(1, 2))).map.data.reduce((a, b) => a + b));
        await each.release();
      }
      const session = await InferenceSession.create(given);
      const room = new Tensor("float32", new Float32Array(1620), [1, 20, 9, 9]);
      const calls = [["half", "text"], { map: room, text: null }, { logSeverityLevel: 2 }];
      const results = await Promise.all(calls.map((each) => session.run(feeds(1, 2), each)));
      sums.push(room.data.reduce((a, b) => a + b));
      return [sums, results.map(Object.keys), session.inputMetadata[0], results[0].text.dims];"""
    sums, names, metadata, dims = script(body, str(path))
    assert sums == [sums[0]] * 7 and sums[0] > 0 and dims == [1, 2, 40]
    assert names == [["half", "text"], ["map", "text"], ["text", "map", "half"]]
    assert metadata == {
        "name": "ids",
        "isTensor": True,
        "type": "int64",
        "shape": ["batch", "length"],
    }


def test_every_type_passes_through():
    functions = {}
    for name in dtype_numbers():
        f = Function((name, ("n", 3)))
        functions[name] = f.finish((f.inputs[0], name, 2))
    module = module_of(functions, "web")
    for name in functions:
        array = np.array([[1, 0, 1], [1, 1, 0], [0, 0, 1]]).astype(dtype_named(name))
        (result,) = web.load(module, entry=name)(array)
        assert (result.dtype, result.tobytes()) == (array.dtype, array.tobytes())


def test_each_call_draws_new_random_numbers():
    text = "g () => (y) { y = RandomUniform<shape = [8]>() }"
    model = web.load(variform.compile(parse_model(text), targets="web"))
    assert len({*model()[0], *model()[0]}) == 16


def test_other_files_get_pythons_messages(path, tmp_path):
    whole = path.read_bytes()
    at = whole.index(Archive(path).read(WEIGHTS))
    contents = {"empty": b"", "page": b"<html>" * 9, "start": b"PK\3\4 and"}
    contents |= {f"cut {end}": whole[:end] for end in (2, 500, at + 9, -300, -1)}
    for place in 99, whole.index(b"\0asm") + 20, at:
        contents[f"flip {place}"] = whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :]
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)
    with zipfile.ZipFile(tmp_path / "zip", "w") as other:
        other.writestr("readme.txt", "no manifest")
    for key in "format_version", "kernel_abi_version":
        newer = json.dumps(manifest_of(sample_module(BOTH)) | {key: 99}).encode()
        with_entries(sample_module(BOTH), **{MANIFEST: newer}).save(tmp_path / key)
    with_entries(sample_module(BOTH), **{MANIFEST: b"{"}).save(tmp_path / "json")
    for file in {*tmp_path.iterdir(), tmp_path / "missing"} - {path}:
        assert loading(file) == (variform.LoadError, outcome(variform.load, file)[1])
    assert loading(tmp_path / f"flip {at}", verify=False) == web.VARIANTS[1]


def test_a_module_for_other_targets_says_what_to_do(tmp_path):
    sample_module().save(tmp_path / "host.vfm")
    for file in tmp_path / "host.vfm", next(RELEASES[0].glob("*.vfm")):
        kind, message = loading(file)
        assert kind is variform.DeviceError and message.endswith("Compile it with --target web")


@pytest.mark.parametrize("count", [60, *slow(5000)])
def test_damaged_files_give_no_crash_and_no_changed_answer(count, path):
    random, whole, inputs = np.random.default_rng(0), path.read_bytes(), sample_inputs(1, 5)
    expected = web.load(sample_module(BOTH)).run(inputs)
    headers = [each.header_offset for each in zipfile.ZipFile(path).infolist()] + [len(whole) - 99]
    for _ in range(count):
        damaged = bytearray(whole)
        damaged[random.choice(headers) + random.integers(99)] ^= 1 << random.integers(8)
        path.write_bytes(damaged)
        try:
            session = engines.Session(web.shared_node(), path)
        except variform.LoadError:
            continue
        np.testing.assert_equal(session.run(inputs), expected)
        session.release()


def test_a_repacked_module_with_the_records_of_a_file_beyond_4_gb(path, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP_FILECOUNT_LIMIT", 0)
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 0)
    with zipfile.ZipFile(path, "w") as archive:
        archive.comment = b"repacked"
        for name, pieces in reversed(sample_module(BOTH).entries.items()):
            archive.writestr(name, b"".join(pieces))
    monkeypatch.undo()
    assert_right(engines.Session(web.shared_node(), path), sample_inputs())


@pytest.mark.parametrize("threads", [1, 2])
def test_running_out_of_memory_leaves_the_model_usable(threads):
    text = """g (float[1] x0, int64[1] x1) => (float[m] y) {
        ramp = Expand(x0, x1)
        sums = CumSum(ramp, zero)
        y = Slice(sums, last, end)
    }"""
    module = variform.compile(parse_model(text, zero=0, last=[-3], end=[2**62]), targets="web")
    model, one = web.load(module, threads=threads), np.ones(1, np.float32)
    with pytest.raises(variform.DeviceError, match="out of memory: this call needs a buffer of"):
        model(one, np.array([2**30]))
    np.testing.assert_equal(model(one, np.array([5])), [[3, 4, 5]])


def test_addresses_beyond_2_gb():
    """The first buffer is never touched, so it takes no real memory."""
    f = Function(("int64", ()))
    size = f.constant(5 << 29)
    low, high = (f.op("hal.allocator.allocate", n, mappable=True) for n in (size, f.constant(8)))
    commands, zero = f.op("hal.command_buffer.create", slots=0), f.constant(0)
    source = f.op("hal.buffer_view.buffer", f.inputs[0])
    f.do(
        "hal.command_buffer.copy_buffer",
        commands,
        source,
        zero,
        high,
        zero,
        f.constant(8),
        origin="",
    )
    f.do("hal.command_buffer.finalize", commands)
    f.do("hal.device.queue.execute", commands, [])
    views = [f.op("hal.buffer_view.create", *pair) for pair in ((low, [zero]), (high, []))]
    model = web.load(
        module_of({"main": f.finish((views[0], "uint8", 1), (views[1], "int64", 0))}, "web")
    )
    assert [model(np.int64(n))[1] for n in (7, -9)] == [7, -9]


def test_memory_stays_flat_over_10000_calls(path):
    body = """const [Memory, made] = [WebAssembly.Memory, []];
      WebAssembly.Memory = function (limits) {
        made.push(new Memory(limits));
        return made.at(-1);
      };
      const session = await InferenceSession.create(given);
      WebAssembly.Memory = Memory;
      const sizes = [];
      for (let call = 1; call <= 11000; call++) {
        const inputs = feeds(1 + (call % 3), call % 50 ? 1 + (call % 13) : call % 700);
        await session.run(call % 99 ? inputs : { ...inputs, ids: feeds(9, 1).ids }).catch(() => {});
        if (call === 1000 || call === 11000) {
          gc();
          sizes.push([made.at(-1).buffer.byteLength, process.memoryUsage().heapUsed]);
        }
      }
      await session.release();
      return sizes;"""
    before, after = script(body, str(path))
    assert after[0] <= before[0] + 2**20 and after[1] - before[1] < 1e6


@pytest.mark.parametrize("threads", [2, *slow(1)])
def test_weights_are_held_once_and_release_gives_them_back(threads, tmp_path):
    table = np.random.default_rng(0).random((50_000, 500), np.float32)
    model = parse_model("g (int64[n] x) => (y) { y = Gather(table, x) }", table=table)
    variform.compile(model, targets="web").save(tmp_path / "large.vfm")
    body = """ort.env.wasm.numThreads = given;
      const [start, sessions] = [process.memoryUsage().rss, []];
      for (let turn = 0; turn < 3; turn++) {
        sessions.push(await InferenceSession.create("large.vfm"));
        await sessions.at(-1).release();
        for (const _ of [1, 2, 3]) gc(), await new Promise((done) => setTimeout(done, 30));
      }
      const status = (await import("node:fs")).readFileSync("/proc/self/status", "utf8");
      return [1024 * status.match(/VmHWM:\\s*(\\d+)/)[1] - start,
        process.memoryUsage().rss - start];"""
    with engines.node(engines.prepare_folder(tmp_path)) as node:
        peak, left = script(body, threads, node)
    assert table.nbytes < peak < 1.5 * table.nbytes and left < 0.3 * table.nbytes


def test_a_script_ends_without_release(path, tmp_path):
    text = f"""const {{ env, InferenceSession }} = await import("./variform/variform.mjs");
      env.wasm.numThreads = 2;
      console.log((await InferenceSession.create({json.dumps(str(path))})).threads);"""
    command = ["node", "--input-type=module", "--eval", text]
    folder = engines.prepare_folder(tmp_path)
    assert subprocess.check_output(command, cwd=folder, text=True, timeout=100) == "2\n"
