// A model's calls, and the state that a stream holds between them.

/** @import { Context, Placed } from "./calls.mjs" */
/** @import { Heap } from "./heap.mjs" */
/** @import { Dims, Feeds, TensorLike } from "./interface.d.mts" */
/** @import { EntryPoint } from "./manifest.d.mts" */
import { InputError, quoted } from "./errors.mjs";
import { bytesOf, dataOf, orderedInputs } from "./signature.mjs";
import { bytesIn } from "./tensor.mjs";

/** @typedef {{ state: Placed[], earliest: number }} Held It can be cut back as far as `earliest`. */

/** A stream is a number. The number 0 keeps nothing, and one that holds nothing takes no room. */
export class Streams {
  #heap;
  #context;
  #address;
  #entry;
  #ports;
  /** The position of the first state that is a length. */
  #counter;
  /** @type {Map<number, Held>} */
  #held = new Map();

  /** @param {Heap} heap @param {Context} context @param {number} address @param {EntryPoint} entry */
  constructor(heap, context, address, entry) {
    this.#heap = heap;
    this.#context = context;
    this.#address = address;
    this.#entry = entry;
    this.#ports = entry.state ?? [];
    this.#counter = this.#ports.findIndex(({ kind }) => kind === "length");
  }

  /**
   * Gives the outputs at the positions `wanted`, and the stream's length.
   * @param {number} stream @param {Feeds} feeds @param {number[]} wanted
   */
  run(stream, feeds, wanted) {
    const [heap, { inputs: named, outputs: shown }] = [this.#heap, this.#entry];
    const tensors = orderedInputs(feeds, named);
    /** All that is allocated here, and not held in the end. @type {Set<number>} */
    const blocks = new Set();
    try {
      const inputs = tensors.map((tensor, at) => {
        const bytes = bytesOf(tensor);
        const purpose = `a copy of input ${quoted(named[at].name)}`;
        const input = this.#place(bytes.length, tensor.dims, blocks, purpose);
        heap.bytes(input.address, input.bytes).set(bytes);
        return input;
      });
      const old = this.#held.get(stream) ?? { state: this.#zeros(tensors, blocks), earliest: 0 };
      const all = [...shown, ...this.#ports];
      const results = this.#context.call(this.#address, [...inputs, ...old.state], named, all);
      const outputs = wanted.map((at) => {
        const [{ address, bytes, dims }, type] = [results[at], shown[at].dtype];
        return { type, dims, data: dataOf(type, heap.bytes(address, bytes)) };
      });
      if (stream) this.#advance(stream, old, results.slice(shown.length), blocks);
      return { outputs, length: this.#length(stream) };
    } finally {
      for (const block of blocks) heap.free(block);
    }
  }

  /** @param {number} stream @param {number} length */
  truncate(stream, length) {
    const [held, now] = [this.#held.get(stream), this.#length(stream)];
    if (!Number.isInteger(length)) {
      throw new InputError(`a length must be a whole number, not ${length}`);
    }
    if (length < 0 || length > now) {
      throw new InputError(`can't cut a stream of length ${now} back to ${length}`);
    }
    if (held && length && length < held.earliest) {
      throw new InputError(
        `can't cut this stream back to ${length}, since other state than its cache changed up ` +
          `to length ${held.earliest}; keep a copy of the stream instead`,
      );
    }
    if (held && length) {
      held.state[this.#counter].dims = [length, 0];
    } else {
      for (const { block } of held?.state ?? []) this.#heap.free(block);
      this.#held.delete(stream);
    }
  }

  /** Gives the length. @param {number} stream @param {number} twin */
  copy(stream, twin) {
    const [held, blocks] = [this.#held.get(stream), new Set()];
    try {
      const state = held?.state.map((each) => this.#copied(each, blocks));
      if (held && state) this.#held.set(twin, { state, earliest: held.earliest });
    } catch (error) {
      for (const block of blocks) this.#heap.free(block);
      throw error;
    }
    return this.#length(twin);
  }

  /** @param {number} stream */
  #length(stream) {
    return this.#held.get(stream)?.state[this.#counter]?.dims[0] ?? 0;
  }

  /** @param {number} stream @param {Held} old @param {Placed[]} next @param {Set<number>} blocks */
  #advance(stream, old, next, blocks) {
    let changesOthers = false;
    const state = next.map((result, at) => {
      const [before, { kind }] = [old.state[at], this.#ports[at]];
      const grows = kind === "length" && result.dims[0] !== before.dims[0];
      changesOthers ||= kind === "value" || (grows && at !== this.#counter);
      if (kind !== "storage") return this.#copied(result, blocks);
      if (result.address === before.address) return before;
      if (!this.#context.gives(result)) return this.#copied(result, blocks);
      blocks.add(result.block);
      return result;
    });
    for (const { block } of old.state) blocks.add(block);
    for (const { block } of state) blocks.delete(block);
    const earliest = changesOthers ? (state[this.#counter]?.dims[0] ?? 0) : old.earliest;
    this.#held.set(stream, { state, earliest });
  }

  /**
   * A symbol has the size that it has in the first call's inputs, or else is 0.
   * @param {TensorLike[]} inputs @param {Set<number>} blocks
   */
  #zeros(inputs, blocks) {
    /** @param {number | string} symbol */
    const size = (symbol) => {
      if (typeof symbol === "number") return symbol;
      const owner = this.#entry.inputs.findIndex(({ shape }) => shape.includes(symbol));
      if (owner < 0 || symbol === "?") return 0;
      return inputs[owner].dims[this.#entry.inputs[owner].shape.indexOf(symbol)] ?? 0;
    };
    return this.#ports.map(({ dtype, shape }) => {
      const dims = shape.map(size);
      const zeros = this.#place(bytesIn(dtype, dims), dims, blocks);
      this.#heap.bytes(zeros.address, zeros.bytes).fill(0);
      return zeros;
    });
  }

  /** @param {Placed} tensor @param {Set<number>} blocks */
  #copied({ address, bytes, dims }, blocks) {
    const copy = this.#place(bytes, dims, blocks);
    this.#heap.bytes(copy.address, bytes).set(this.#heap.bytes(address, bytes));
    return copy;
  }

  /** @param {number} bytes @param {Dims} dims @param {Set<number>} blocks @returns {Placed} */
  #place(bytes, dims, blocks, purpose = "a stream's state") {
    const address = this.#heap.demand(bytes, purpose);
    blocks.add(address);
    return { address, bytes, dims, block: address };
  }
}
