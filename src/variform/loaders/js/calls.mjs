// Calling a function of the host program.

/** @import { Heap } from "./heap.mjs" */
/** @import { Dims } from "./interface.d.mts" */
/** @import { Port } from "./manifest.d.mts" */
import { DeviceError, InputError, shapeText } from "./errors.mjs";
import { CONTEXT, CONTEXT_WORDS, REQUEST, STATUS } from "./records.mjs";
import { bytesIn } from "./tensor.mjs";

// Before the shape: an input's data, rank and shape's address, or an output's data, bytes and block.
const TENSOR_WORDS = 3;

/**
 * A tensor in the model's memory.
 * @typedef {{ address: number, bytes: number, dims: Dims, block: number }} Placed
 */

/** One call at a time runs in it. It keeps the memory of earlier calls. */
export class Context {
  #heap;
  #executor;
  #drawsEntropy;

  /**
   * @param {Heap} heap
   * @param {Partial<typeof CONTEXT>} words
   * @param {Record<string, (...words: number[]) => bigint>} executor Its functions.
   * @param {boolean} drawsEntropy
   */
  constructor(heap, words, executor, drawsEntropy) {
    this.#heap = heap;
    this.#executor = executor;
    this.#drawsEntropy = drawsEntropy;
    this.address = heap.record(CONTEXT_WORDS);
    for (const [name, word] of Object.entries(words)) {
      heap.setWord(this.address, CONTEXT[/** @type {keyof typeof CONTEXT} */ (name)], word);
    }
  }

  /**
   * The outputs last until the next call.
   * @param {number} address The function's.
   * @param {Placed[]} inputs
   * @param {Port[]} named The inputs that a message lists.
   * @param {Port[]} outputs
   * @returns {Placed[]}
   */
  call(address, inputs, named, outputs) {
    const heap = this.#heap;
    let end = REQUEST.inputs + inputs.length;
    const ranks = [...inputs.map(({ dims }) => dims), ...outputs.map(({ shape }) => shape)];
    const starts = ranks.map(({ length }) => {
      end += TENSOR_WORDS + length;
      return end - TENSOR_WORDS - length;
    });
    const request = heap.record(end);
    const records = starts.map((start) => request + 8 * start);
    try {
      for (const [at, { address, dims }] of inputs.entries()) {
        const words = [address, dims.length, records[at] + 8 * TENSOR_WORDS, ...dims];
        for (const [position, word] of words.entries()) heap.setWord(records[at], position, word);
        heap.setWord(request, REQUEST.inputs + at, records[at]);
      }
      heap.setWord(request, REQUEST.context, this.address);
      heap.setWord(request, REQUEST.function, address);
      heap.setWord(request, REQUEST.outputs, records[inputs.length] ?? 0);
      heap.setWord(request, REQUEST.poll_interval, -1);
      if (this.#drawsEntropy) {
        heap.bytes(request + 8 * REQUEST.seed, 8).set(crypto.getRandomValues(new Uint8Array(8)));
      }
      const status = Number(this.#executor.call(request));
      if (status !== STATUS.ok) throw this.#failure(status, named, inputs);
      return outputs.map(({ dtype, shape }, at) => {
        const record = records[inputs.length + at];
        const dims = shape.map((_, axis) => heap.word(record, TENSOR_WORDS + axis));
        const [address, block] = [heap.word(record, 0), heap.word(record, 2)];
        return { address, bytes: bytesIn(dtype, dims), dims, block };
      });
    } finally {
      heap.free(request);
    }
  }

  /** Whether an output's block is now the caller's, to free. @param {Placed} output */
  gives({ block }) {
    const cell = this.#heap.record(1);
    this.#executor.take(this.address, block, cell);
    const isTaken = this.#heap.word(cell, 0) !== 0;
    this.#heap.free(cell);
    return isTaken;
  }

  /** @param {number} status @param {Port[]} ports @param {Placed[]} inputs */
  #failure(status, ports, inputs) {
    const heap = this.#heap;
    const start = heap.word(this.address, CONTEXT.message);
    let length = 0;
    while (heap.bytes(start + length, 1)[0]) length++;
    const pattern = new TextDecoder().decode(heap.bytes(start, length).slice());
    const first = heap.exactWord(this.address, CONTEXT.first_number);
    const message = pattern.replace(/%(.)/g, (_, blank) => {
      if (blank === "s") return shapeText(inputs[Number(first)].dims);
      if (blank === "3") return first.toLocaleString("en-US");
      if (blank === "2") return String(heap.exactWord(this.address, CONTEXT.second_number));
      return blank === "1" ? String(first) : blank;
    });
    if (status === STATUS.device_failed) return new DeviceError(message);
    if (status === STATUS.mismatch || !ports.length) return new InputError(message);
    const shapes = ports.map(({ name }, at) => `${name} is ${shapeText(inputs[at].dims)}`);
    return new InputError(`${message} (${shapes.join(", ")})`);
  }
}
