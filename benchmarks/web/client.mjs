// Runs a model for `engines.py`, through either library.

const ARRAYS = {
  float32: Float32Array,
  float64: Float64Array,
  float16: Uint16Array,
  bfloat16: Uint16Array,
  int8: Int8Array,
  int16: Int16Array,
  uint16: Uint16Array,
  int32: Int32Array,
  uint32: Uint32Array,
  int64: BigInt64Array,
  uint64: BigUint64Array,
};
const FEWEST_CALLS = 2;
const opened = [];

function decoded(Tensor, [type, dims, text]) {
  const characters = atob(text);
  const bytes = new Uint8Array(characters.length).map((_, at) => characters.charCodeAt(at));
  return new Tensor(type, new (ARRAYS[type] ?? Uint8Array)(bytes.buffer), dims);
}

function encoded({ type, dims, data }) {
  const [bytes, parts] = [new Uint8Array(data.buffer, data.byteOffset, data.byteLength), []];
  for (let at = 0; at < bytes.length; at += 8192) {
    parts.push(String.fromCharCode(...bytes.subarray(at, at + 8192)));
  }
  return [type, dims, btoa(parts.join(""))];
}

function mapped(object, change) {
  return Object.fromEntries(Object.entries(object).map(([name, each]) => [name, change(each)]));
}

async function open({ library, model, threads, options }) {
  const start = performance.now();
  const { env, InferenceSession, Tensor } = await import(library);
  env.wasm.numThreads = threads;
  const session = await InferenceSession.create(model, options);
  opened.push({ session, Tensor, loading: performance.now() - start });
  return [opened.length - 1, session.variant ?? null, session.threads ?? env.wasm.numThreads];
}

async function run(id, inputs) {
  const own = opened[id];
  own.feeds = mapped(inputs, (each) => decoded(own.Tensor, each));
  const start = performance.now();
  const outputs = await own.session.run(own.feeds);
  own.firstCall ??= performance.now() - start;
  return mapped(outputs, encoded);
}

/** Gives a stream in the place of a session, or a copy of a stream. */
async function stream(id) {
  const { session, Tensor } = opened[id];
  return opened.push({ session: await (session.copy?.() ?? session.stream()), Tensor }) - 1;
}

/** Gives a stream's length. */
async function truncate(id, length) {
  await opened[id].session.truncate(length ?? opened[id].session.length);
  return opened[id].session.length;
}

function firstResult(id) {
  return opened[id].loading + opened[id].firstCall;
}

async function turn(id, milliseconds) {
  const [{ session, feeds }, times] = [opened[id], []];
  await session.run(feeds);
  for (
    const end = performance.now() + milliseconds;
    times.length < FEWEST_CALLS || performance.now() < end;
  ) {
    const start = performance.now();
    await session.run(feeds);
    times.push(performance.now() - start);
  }
  times.sort((a, b) => a - b);
  return (times[(times.length - 1) >> 1] + times[times.length >> 1]) / 2;
}

async function release(id) {
  await opened[id].session.release();
  opened[id] = null;
}

export async function answer(name, ...values) {
  try {
    return {
      value: await { open, run, stream, truncate, firstResult, turn, release }[name](...values),
    };
  } catch (error) {
    return { error: [error.name, error.message] };
  }
}
