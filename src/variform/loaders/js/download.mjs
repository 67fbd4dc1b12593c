// A module's bytes, piece by piece, from wherever they are.

/** @import { Options, Source } from "./interface.d.mts" */
import { IS_NODE, nodeModule } from "./engine.mjs";
import { LoadError } from "./errors.mjs";

const PIECE_BYTES = 1 << 20;

export class Download {
  /** For messages. */
  name = "the module";
  /** The module's size, if its source says so, and else 0. */
  size = 0;
  /** What its contents suggest in place of that. */
  likelySize = 0;
  loaded = 0;
  #options;
  #pieces;
  /** @type {Uint8Array} */
  #rest = new Uint8Array(0);

  /** @param {Source} source @param {Options} options */
  constructor(source, options) {
    this.#options = options;
    this.#pieces = this.#open(source);
  }

  /** Up to `most` bytes, which last until the next call. None at the end. @param {number} most */
  async next(most) {
    while (!this.#rest.length) {
      this.#options.signal?.throwIfAborted();
      const { value } = await this.#pieces.next();
      this.loaded += value?.length ?? 0;
      const expected = this.size || this.likelySize;
      const total = value ? expected && Math.max(expected, this.loaded) : this.loaded;
      this.#options.onProgress?.({ loaded: this.loaded, total });
      if (!value) return new Uint8Array(0);
      this.#rest = value;
    }
    const piece = this.#rest.subarray(0, most);
    this.#rest = this.#rest.subarray(piece.length);
    return piece;
  }

  async close() {
    await this.#pieces.return();
  }

  /** @param {Source} source @returns {AsyncGenerator<Uint8Array, void>} */
  async *#open(source) {
    if (ArrayBuffer.isView(source)) {
      yield* this.#slices(new Uint8Array(source.buffer, source.byteOffset, source.byteLength));
    } else if (isBuffer(source)) {
      yield* this.#slices(new Uint8Array(source));
    } else if (typeof source === "string" || source instanceof URL) {
      this.name = String(source);
      const isPath = IS_NODE && !/^(https?|blob|data):/i.test(this.name);
      yield* this.#explained(isPath ? this.#file() : this.#fetched());
    } else if (source instanceof Blob) {
      this.size = source.size;
      yield* this.#explained(streamed(source.stream()));
    } else if (source instanceof Response) {
      this.name = source.url || this.name;
      yield* this.#explained(this.#body(source));
    } else {
      throw new LoadError(`expected an address or a module's bytes, not ${typeof source}`);
    }
  }

  /** @param {AsyncGenerator<Uint8Array>} pieces */
  async *#explained(pieces) {
    try {
      yield* pieces;
    } catch (cause) {
      this.#options.signal?.throwIfAborted();
      // Node gives "ENOENT: no such file or directory, open 'PATH'".
      const reason = /** @type {Error} */ (cause).message.replace(
        /^E[A-Z]+: (.)([^,]*),.*/s,
        (_, first, rest) => first.toUpperCase() + rest,
      );
      throw new LoadError(`${this.name}: can't read the file: ${reason}`, { cause });
    }
  }

  /** @param {Uint8Array} bytes */
  *#slices(bytes) {
    this.size = bytes.length;
    for (let at = 0; at < bytes.length; at += PIECE_BYTES)
      yield bytes.subarray(at, at + PIECE_BYTES);
  }

  async *#file() {
    const path = this.name.startsWith("file:") ? new URL(this.name) : this.name;
    const file = await (await nodeModule("fs/promises")).open(path);
    try {
      this.size = (await file.stat()).size;
      const room = new Uint8Array(PIECE_BYTES);
      for (;;) {
        const { bytesRead } = await file.read(room, 0, room.length);
        if (!bytesRead) return;
        yield room.subarray(0, bytesRead);
      }
    } finally {
      await file.close();
    }
  }

  async *#fetched() {
    yield* this.#body(await fetch(this.name, { signal: this.#options.signal }));
  }

  /** @param {Response} response */
  async *#body(response) {
    if (!response.ok) throw new Error(`${response.status} ${response.statusText}`.trim());
    // The length is that of the compressed bytes, and another origin's server hides that they are.
    if (response.type !== "cors" && !response.headers.has("content-encoding")) {
      this.size = Number(response.headers.get("content-length")) || 0;
    }
    if (response.body) yield* streamed(response.body);
  }
}

/** @param {unknown} value @returns {value is ArrayBufferLike} */
export function isBuffer(value) {
  return Object.prototype.toString.call(value).endsWith("ArrayBuffer]");
}

/** @param {ReadableStream<Uint8Array>} stream */
function readerOf(stream) {
  try {
    return stream.getReader({ mode: "byob" });
  } catch {
    return stream.getReader();
  }
}

/**
 * Where the stream allows it, every piece has the same memory: fresh pages are slow to touch.
 * @param {ReadableStream<Uint8Array>} stream
 */
async function* streamed(stream) {
  const reader = readerOf(stream);
  try {
    for (let room = new ArrayBuffer(PIECE_BYTES); ; ) {
      const { done, value } = await reader.read(new Uint8Array(room));
      if (done) return;
      room = /** @type {ArrayBuffer} */ (value.buffer);
      yield value;
    }
  } finally {
    reader.cancel().catch(() => {});
  }
}
