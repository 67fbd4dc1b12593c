// Reading an uncompressed zip from its start, so that the weights can go where they belong.

/** @import { Download } from "./download.mjs" */
/** @import { Manifest } from "./manifest.d.mts" */
import { checksum } from "./checksum.mjs";
import { LoadError, quoted } from "./errors.mjs";

const [MANIFEST, WEIGHTS] = ["manifest.json", "weights.bin"];
const [ENTRY_MARK, ROW_MARK, END_MARK] = [0x04034b50, 0x02014b50, 0x06054b50];
const VERSIONS = /** @type {const} */ ([
  ["format", "format_version", 2],
  ["kernel ABI", "kernel_abi_version", 1],
]);

/** @typedef {{ name: string, size: number, sum: number }} Header */

export class Archive {
  #download;
  #verifiesWeights;
  /** @type {Map<string, Uint8Array<ArrayBuffer>>} */
  #entries = new Map();
  /** @type {Map<string, number>} */
  #sums = new Map();
  /** The next entry's, or null at the directory. @type {Header | null} */
  #header = null;
  #mark = 0;

  /** @param {Download} download @param {boolean} verifiesWeights */
  constructor(download, verifiesWeights) {
    this.#download = download;
    this.#verifiesWeights = verifiesWeights;
  }

  get name() {
    return this.#download.name;
  }

  /** @param {string} reason */
  damaged(reason) {
    return new LoadError(`${this.name} is damaged: ${reason}`);
  }

  /** @returns {Promise<Manifest>} */
  async readManifest() {
    const start = new Uint8Array(4);
    const count = await this.#fill(start);
    if (!count) throw new LoadError(`${this.name} is empty`);
    if (start[0] !== 0x50 || start[1] !== 0x4b) throw this.#notAModule();
    await this.#readHeader(new DataView(start.buffer));
    await this.#readUntil(() => this.#entries.has(MANIFEST));
    if (!this.#entries.has(MANIFEST)) throw this.#notAModule();
    let manifest;
    try {
      manifest = JSON.parse(new TextDecoder().decode(this.#entries.get(MANIFEST)));
    } catch {
      throw this.damaged(`${quoted(MANIFEST)} is not JSON`);
    }
    if (manifest?.format_version === undefined) throw this.#notAModule();
    for (const [what, key, ours] of VERSIONS) {
      if (!(manifest[key] >= 1 && manifest[key] <= ours)) {
        throw new LoadError(
          `${this.name} has ${what} version ${manifest[key]}, and this runtime reads up to ` +
            `version ${ours}. Use Variform ${manifest.compiler_version}, or compile the model again`,
        );
      }
    }
    return manifest;
  }

  /** @param {string} name */
  async read(name) {
    await this.#readUntil(() => this.#entries.has(name));
    const entry = this.#entries.get(name);
    if (!entry) throw this.damaged(`${quoted(name)} is missing`);
    return entry;
  }

  /** Reads up to the weights, which the compiler writes last. */
  async sizeOfWeights() {
    await this.#readUntil(() => this.#header?.name === WEIGHTS);
    return this.#header?.size ?? (await this.read(WEIGHTS)).length;
  }

  /** Reads them, and then the rest of the file. @param {Uint8Array} place */
  async readWeights(place) {
    if (this.#header) await this.#readEntry(this.#header, place);
    else place.set(await this.read(WEIGHTS));
    await this.#readUntil(() => false);
  }

  /** @param {() => boolean} isEnough */
  async #readUntil(isEnough) {
    while (this.#header && !isEnough()) {
      const [header, contents] = [this.#header, this.#room(this.#header.size)];
      await this.#readEntry(header, contents);
      this.#entries.set(header.name, contents);
    }
  }

  /** @param {Header} header @param {Uint8Array} place */
  async #readEntry({ name, sum: stated }, place) {
    const isChecked = name !== WEIGHTS || this.#verifiesWeights;
    let sum = isChecked ? 0 : stated;
    const count = await this.#fill(place, (piece) => {
      if (isChecked) sum = checksum(piece, sum);
    });
    if (count < place.length) throw this.#broken();
    if (sum !== stated) throw this.#wrongSum(name);
    this.#sums.set(name, sum);
    await this.#readHeader(await this.#take(4));
  }

  /** @param {DataView} mark */
  async #readHeader(mark) {
    this.#header = null;
    this.#mark = mark.getUint32(0, true);
    if (this.#mark !== ENTRY_MARK) return this.#checkDirectory();
    const fixed = await this.#take(26);
    const name = new TextDecoder().decode(await this.#take(fixed.getUint16(22, true)));
    const extra = await this.#take(fixed.getUint16(24, true));
    let size = fixed.getUint32(14, true);
    // A size that doesn't fit is in the field with the id 1.
    for (let at = 0; size === 0xffffffff && at + 20 <= extra.byteLength; ) {
      if (extra.getUint16(at, true) === 1) size = Number(extra.getBigUint64(at + 12, true));
      at += 4 + extra.getUint16(at + 2, true);
    }
    if (size > (this.#download.size || size)) throw this.#broken();
    if (name === WEIGHTS) this.#download.likelySize = this.#download.loaded + size;
    this.#header = { name, size, sum: fixed.getInt32(10, true) };
  }

  async #checkDirectory() {
    let rows = 0;
    for (; this.#mark === ROW_MARK; rows++) {
      const fixed = await this.#take(42);
      const name = new TextDecoder().decode(await this.#take(fixed.getUint16(24, true)));
      if (!this.#sums.has(name)) throw this.#broken();
      if (this.#sums.get(name) !== fixed.getInt32(12, true)) throw this.#wrongSum(name);
      await this.#take(fixed.getUint16(26, true) + fixed.getUint16(28, true));
      this.#mark = (await this.#take(4)).getUint32(0, true);
    }
    // Zip64's own end and its locator may come first.
    if (this.#mark === 0x06064b50) this.#mark = (await this.#take(76)).getUint32(72, true);
    if (this.#mark !== END_MARK || rows !== this.#sums.size) throw this.#broken();
    await this.#take(18);
    while ((await this.#download.next(Infinity)).length);
  }

  /** Gives how many bytes there were. @param {Uint8Array} place */
  async #fill(place, see = (/** @type {Uint8Array} */ _) => {}) {
    let at = 0;
    while (at < place.length) {
      const piece = await this.#download.next(place.length - at);
      if (!piece.length) break;
      see(piece);
      place.set(piece, at);
      at += piece.length;
    }
    return at;
  }

  /** @param {number} count */
  async #take(count) {
    const bytes = new Uint8Array(count);
    if ((await this.#fill(bytes)) < count) throw this.#broken();
    return new DataView(bytes.buffer);
  }

  /** @param {number} size */
  #room(size) {
    try {
      return new Uint8Array(size);
    } catch {
      throw this.#broken();
    }
  }

  #broken() {
    return this.damaged("it is cut short, or its directory is broken");
  }

  /** @param {string} name */
  #wrongSum(name) {
    return this.damaged(`the checksum of ${quoted(name)} is wrong`);
  }

  #notAModule() {
    return new LoadError(`${this.name} is not a Variform module; \`variform compile\` makes one`);
  }
}
