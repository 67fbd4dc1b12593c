// Calling a function of the host program.

/** @import { Heap } from "./heap.mjs" */
/** @import { TensorLike } from "./interface.d.mts" */
/** @import { EntryPoint, Port } from "./manifest.d.mts" */
import { DeviceError, InputError, quoted, shapeText } from "./errors.mjs";
import { CONTEXT, CONTEXT_WORDS, REQUEST, STATUS } from "./records.mjs";
import { bytesOf, dataOf } from "./signature.mjs";
import { holderOf, sizeOf } from "./tensor.mjs";

// Before the shape: an input's data, rank and shape's address, or an output's data, bytes and block.
const TENSOR_WORDS = 3;

/** One call at a time runs in it. It keeps the memory of earlier calls. */
export class Context {
  #heap;
  #call;
  #drawsEntropy;

  /**
   * @param {Heap} heap
   * @param {Partial<typeof CONTEXT>} words
   * @param {(request: number) => bigint} call The executor's.
   * @param {boolean} drawsEntropy
   */
  constructor(heap, words, call, drawsEntropy) {
    this.#heap = heap;
    this.#call = call;
    this.#drawsEntropy = drawsEntropy;
    this.address = heap.record(CONTEXT_WORDS);
    for (const [name, word] of Object.entries(words)) {
      heap.setWord(this.address, CONTEXT[/** @type {keyof typeof CONTEXT} */ (name)], word);
    }
  }

  /**
   * Gives the outputs at the positions `wanted`.
   * @param {number} address The function's.
   * @param {Omit<EntryPoint, "name">} entry @param {TensorLike[]} inputs @param {number[]} wanted
   */
  run(address, entry, inputs, wanted) {
    const heap = this.#heap;
    /** @type {number[]} */
    const temporaries = [];
    /** @param {number} block */
    const temporary = (block) => {
      temporaries.push(block);
      return block;
    };
    try {
      const request = temporary(heap.record(REQUEST.inputs + inputs.length));
      for (const [at, input] of inputs.entries()) {
        const record = temporary(this.#place(input, entry.inputs[at]));
        heap.setWord(request, REQUEST.inputs + at, record);
      }
      const offsets = [0];
      for (const [at, { shape }] of entry.outputs.entries()) {
        offsets.push(offsets[at] + TENSOR_WORDS + shape.length);
      }
      const outputs = temporary(heap.record(offsets[entry.outputs.length]));
      heap.setWord(request, REQUEST.context, this.address);
      heap.setWord(request, REQUEST.function, address);
      heap.setWord(request, REQUEST.outputs, outputs);
      heap.setWord(request, REQUEST.poll_interval, -1);
      if (this.#drawsEntropy) {
        heap.bytes(request + 8 * REQUEST.seed, 8).set(crypto.getRandomValues(new Uint8Array(8)));
      }
      const status = Number(this.#call(request));
      if (status !== STATUS.ok) throw this.#failure(status, entry.inputs, inputs);
      return wanted.map((at) => this.#result(outputs + 8 * offsets[at], entry.outputs[at]));
    } finally {
      while (temporaries.length) heap.free(temporaries.pop() ?? 0);
    }
  }

  /** Gives its record, which its shape and its data follow. @param {TensorLike} input @param {Port} port */
  #place(input, port) {
    const [heap, bytes, rank] = [this.#heap, bytesOf(input), input.dims.length];
    const start = Math.ceil((TENSOR_WORDS + rank) / 8) * 64;
    const record = heap.demand(start + bytes.length, `a copy of input ${quoted(port.name)}`);
    const words = [record + start, rank, record + 8 * TENSOR_WORDS, ...input.dims];
    for (const [at, word] of words.entries()) heap.setWord(record, at, word);
    heap.bytes(record + start, bytes.length).set(bytes);
    return record;
  }

  /** @param {number} record @param {Port} port @returns {TensorLike} */
  #result(record, { dtype, shape }) {
    const heap = this.#heap;
    const dims = shape.map((_, axis) => heap.word(record, TENSOR_WORDS + axis));
    const length = sizeOf(dims) * holderOf(dtype).BYTES_PER_ELEMENT;
    return { type: dtype, dims, data: dataOf(dtype, heap.bytes(heap.word(record, 0), length)) };
  }

  /** @param {number} status @param {Port[]} ports @param {TensorLike[]} inputs */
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
    if (status === STATUS.mismatch || !inputs.length) return new InputError(message);
    const shapes = ports.map(({ name }, at) => `${name} is ${shapeText(inputs[at].dims)}`);
    return new InputError(`${message} (${shapes.join(", ")})`);
  }
}
