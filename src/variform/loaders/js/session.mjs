// ONNX Runtime Web's interface to a model.

/** @import { Env, Feeds, Options, Source, TensorLike } from "./interface.d.mts" */
/** @import { InferenceSession as DeclaredSession, Stream as DeclaredStream } from "./interface.d.mts" */
/** @import { Port } from "./manifest.d.mts" */
/** @import { Model } from "./model.mjs" */
import { isBuffer } from "./download.mjs";
import { InputError, quoted, shapeText } from "./errors.mjs";
import { loadModel } from "./model.mjs";
import { loadRemoteModel } from "./remote.mjs";
import { Tensor } from "./tensor.mjs";

/** @type {Env} */
export const env = { wasm: {}, webgl: {}, webgpu: {}, versions: {} };

// For a session or a stream that is dropped while it holds memory.
const forgotten = new FinalizationRegistry((/** @type {() => Promise<void>} */ end) =>
  end().catch(() => {}),
);

/** @param {Port} port */
function metadataOf({ name, dtype, shape }) {
  return { name, isTensor: /** @type {const} */ (true), type: dtype, shape };
}

/**
 * The outputs that a call asks for, each with the tensor to fill, if any.
 * @param {string[]} names @param {object | undefined} fetches It may be the call's options instead.
 * @returns {[string, Tensor | null][]}
 */
function fetched(names, fetches) {
  if (Array.isArray(fetches)) {
    for (const name of fetches.filter((each) => !names.includes(each))) {
      throw new InputError(
        `there is no output ${quoted(String(name))}; there are ${names.join(", ")}`,
      );
    }
    return fetches.map((name) => [name, null]);
  }
  const rows = Object.entries(fetches ?? {}).filter(
    ([name, value]) => names.includes(name) && (value === null || value instanceof Tensor),
  );
  return rows.length ? rows : names.map((name) => [name, null]);
}

/** @param {string} name @param {TensorLike} result @param {Tensor | null} given */
function delivered(name, { type, data, dims }, given) {
  if (!given) return new Tensor(type, data, dims);
  if (given.type !== type || shapeText(given.dims) !== shapeText(dims)) {
    throw new InputError(`output ${quoted(name)} needs a tensor that is ${type}${shapeText(dims)}`);
  }
  const { buffer, byteOffset } = given.data;
  new Uint8Array(buffer, byteOffset).set(new Uint8Array(data.buffer));
  return given;
}

/** What a session and its streams share. */
class Link {
  streams = 0;
  /** @type {Model | null} */
  #model;

  /** @param {Model} model */
  constructor(model) {
    this.#model = model;
    this.outputNames = model.facts.entry.outputs.map(({ name }) => name);
    forgotten.register(this, model.release, this);
  }

  get model() {
    if (!this.#model) throw new InputError("the session has been released");
    return this.#model;
  }

  /** @param {number} stream @param {Feeds} feeds @param {object} [fetches] */
  start(stream, feeds, fetches) {
    const rows = fetched(this.outputNames, fetches);
    const wanted = rows.map(([name]) => this.outputNames.indexOf(name));
    const deliver = (/** @type {TensorLike[]} */ outputs) =>
      Object.fromEntries(
        rows.map(([name, given], at) => [name, delivered(name, outputs[at], given)]),
      );
    return { deliver, answer: this.model.run(stream, feeds, wanted) };
  }

  async release() {
    const model = this.#model;
    this.#model = null;
    forgotten.unregister(this);
    await model?.release();
  }
}

/** @param {Link} link @param {number} stream */
function resetter(link, stream) {
  return async () => link.model.truncate(stream, 0);
}

/** @implements {DeclaredStream} */
class Stream {
  length = 0;
  #link;
  #number;

  /** @param {Link} link */
  constructor(link) {
    this.#link = link;
    this.#number = ++link.streams;
    forgotten.register(this, resetter(link, this.#number));
  }

  /** @param {Feeds} feeds @param {object} [fetches] */
  async run(feeds, fetches) {
    const { deliver, answer } = this.#link.start(this.#number, feeds, fetches);
    const { outputs, length } = await answer;
    this.length = length;
    return deliver(outputs);
  }

  /** @param {number} length */
  async truncate(length) {
    await this.#link.model.truncate(this.#number, length);
    this.length = length;
  }

  reset() {
    return this.truncate(0);
  }

  async copy() {
    const twin = new Stream(this.#link);
    twin.length = await this.#link.model.copy(this.#number, twin.#number);
    return twin;
  }
}

/** @implements {DeclaredSession} */
export class InferenceSession {
  #link;

  /** @param {Model} model */
  constructor(model) {
    const { variant, threads, entry } = model.facts;
    this.#link = new Link(model);
    this.variant = variant;
    this.threads = threads;
    this.inputMetadata = entry.inputs.map(metadataOf);
    this.outputMetadata = entry.outputs.map(metadataOf);
    this.inputNames = entry.inputs.map(({ name }) => name);
    this.outputNames = entry.outputs.map(({ name }) => name);
  }

  /**
   * @param {Source} source
   * @param {[Options?] | [number, (number | Options)?, Options?]} rest
   */
  static async create(source, ...rest) {
    const [offset, length] = /** @type {number[]} */ (rest.filter(Number.isInteger));
    const options = /** @type {Options} */ (rest.find((each) => typeof each === "object") ?? {});
    const module = isBuffer(source) ? new Uint8Array(source, offset, length) : source;
    const { numThreads, proxy } = env.wasm;
    const remote =
      proxy && "document" in globalThis && (await loadRemoteModel(module, options, numThreads));
    return new InferenceSession(remote || (await loadModel(module, options, numThreads)));
  }

  /** @param {Feeds} feeds @param {object} [fetches] */
  async run(feeds, fetches) {
    const { deliver, answer } = this.#link.start(0, feeds, fetches);
    return deliver((await answer).outputs);
  }

  stream() {
    return new Stream(this.#link);
  }

  release() {
    return this.#link.release();
  }
}
