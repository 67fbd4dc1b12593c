// A model's memory. Only the thread that calls the model allocates.

import { outOfMemory } from "./errors.mjs";

const [PAGE_BYTES, MOST_PAGES, ALIGNMENT] = [1 << 16, 1 << 16, 64];
// It lies first, so that running past its end is a trap.
export const STACK_BYTES = 1 << 20;

/** @param {boolean} shared */
function reserveMemory(shared) {
  const initial = STACK_BYTES / PAGE_BYTES + 1;
  // Small devices refuse to promise all that a shared memory might grow to.
  for (let maximum = MOST_PAGES; maximum >= initial; maximum >>= 1) {
    try {
      return new WebAssembly.Memory({ initial, maximum, shared });
    } catch {}
  }
  throw outOfMemory("a model", initial * PAGE_BYTES);
}

export class Heap {
  /** The gaps between blocks, by address. @type {{ start: number, size: number }[]} */
  #gaps = [];
  /** @type {Map<number, number>} */
  #sizes = new Map();
  #top = STACK_BYTES;
  #view;
  #reach;

  /** @param {boolean} isShared */
  constructor(isShared) {
    this.memory = reserveMemory(isShared);
    this.#view = new DataView(this.memory.buffer);
    this.#reach = this.#view.byteLength;
  }

  /** Gives 0 if there is no room. @param {number} bytes */
  allocate(bytes) {
    const size = Math.ceil(Math.max(bytes, 1) / ALIGNMENT) * ALIGNMENT;
    const at = this.#gaps.findIndex((gap) => gap.size >= size);
    const start = at < 0 ? this.#top : this.#gaps[at].start;
    if (at < 0) {
      // A vector that is partly outside a buffer may still be loaded whole.
      if (!this.#growTo(start + size + 2 * ALIGNMENT)) return 0;
      this.#top += size;
    } else if (this.#gaps[at].size === size) {
      this.#gaps.splice(at, 1);
    } else {
      this.#gaps[at] = { start: start + size, size: this.#gaps[at].size - size };
    }
    this.#sizes.set(start, size);
    return start;
  }

  /** @param {number} bytes @param {string} purpose */
  demand(bytes, purpose) {
    const address = this.allocate(bytes);
    if (!address) throw outOfMemory(purpose, bytes);
    return address;
  }

  /** So many zeroed words. @param {number} words */
  record(words) {
    const address = this.demand(8 * words, "a record");
    this.bytes(address, 8 * words).fill(0);
    return address;
  }

  /** @param {number} address */
  free(address) {
    const [gaps, gap] = [this.#gaps, { start: address, size: this.#sizes.get(address) ?? 0 }];
    if (!this.#sizes.delete(address)) return;
    let at = gaps.findIndex((each) => each.start > address);
    if (at < 0) at = gaps.length;
    if (gaps[at]?.start === address + gap.size) gap.size += gaps.splice(at, 1)[0].size;
    if (at && gaps[at - 1].start + gaps[at - 1].size === address) {
      const [before] = gaps.splice(--at, 1);
      gap.start = before.start;
      gap.size += before.size;
    }
    if (gap.start + gap.size === this.#top) this.#top = gap.start;
    else gaps.splice(at, 0, gap);
  }

  /** It lasts until the next allocation. @param {number} address @param {number} length */
  bytes(address, length) {
    return new Uint8Array(this.#view.buffer, address, length);
  }

  /** @param {number} record @param {number} position */
  word(record, position) {
    const at = record + 8 * position;
    return this.#view.getUint32(at, true) + this.#view.getInt32(at + 4, true) * 2 ** 32;
  }

  /** With all of its 64 bits. @param {number} record @param {number} position */
  exactWord(record, position) {
    return this.#view.getBigInt64(record + 8 * position, true);
  }

  /** @param {number} record @param {number} position @param {number} word */
  setWord(record, position, word) {
    this.#view.setInt32(record + 8 * position, word, true);
    this.#view.setInt32(record + 8 * position + 4, Math.floor(word / 2 ** 32), true);
  }

  /** @param {number} end */
  #growTo(end) {
    if (end <= this.#reach) return true;
    try {
      this.memory.grow(Math.ceil((end - this.#reach) / PAGE_BYTES));
    } catch {
      return false;
    }
    this.#view = new DataView(this.memory.buffer);
    this.#reach = this.#view.byteLength;
    return true;
  }
}
