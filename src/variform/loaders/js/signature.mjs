// Fitting a caller's tensors to an entry point, by the rules and in the words of the Python runtime.

/** @import { Data, Feeds, TensorLike } from "./interface.d.mts" */
/** @import { Port } from "./manifest.d.mts" */
import { InputError, quoted, shapeText } from "./errors.mjs";
import { checkTensor, fromValues, holderOf, isPacked, NUMBER_TYPES, sizeOf } from "./tensor.mjs";

/** @param {Port[]} ports */
function describe(ports) {
  const rows = ports.map(({ name, dtype, shape }) => `${name}: ${dtype}${shapeText(shape)}`);
  return rows.join(", ") || "no inputs";
}

/** One tensor for each port, of its type. @param {Feeds} feeds @param {Port[]} ports */
export function orderedInputs(feeds, ports) {
  if (
    typeof feeds !== "object" ||
    !feeds ||
    Array.isArray(feeds) ||
    ("dims" in feeds && Array.isArray(feeds.dims))
  ) {
    throw new InputError(
      `inputs are an object of names and tensors. The model takes ${describe(ports)}`,
    );
  }
  const [given, expected] = [Object.keys(feeds), ports.map(({ name }) => name)];
  const missing = expected.filter((name) => !given.includes(name));
  const extra = given.filter((name) => !expected.includes(name));
  if (missing.length || extra.length) {
    const problems = [
      ...missing.map((name) => `input ${quoted(name)} is missing`),
      ...extra.map((name) => `there is no input ${quoted(name)}`),
    ];
    throw new InputError(`${problems.join("; ")}. The model takes ${describe(ports)}`);
  }
  return ports.map((port) => fitted(feeds[port.name], port));
}

/** @param {TensorLike} tensor @param {Port} port @returns {TensorLike} */
function fitted(tensor, { name, dtype }) {
  if (typeof tensor?.type !== "string")
    throw new InputError(`input ${quoted(name)} is not a Tensor`);
  const { type, data, dims } = tensor;
  checkTensor(type, data, dims);
  if (type === dtype) return { type, data, dims };
  const mismatch = `input ${quoted(name)} must be ${dtype}, but is ${type}`;
  const isFloat = type.includes("float");
  const areNumbers = data.constructor === NUMBER_TYPES[type] && NUMBER_TYPES[dtype];
  if (!areNumbers || (isFloat && !dtype.includes("float"))) throw new InputError(mismatch);
  const converted = fromValues(dtype, data);
  // Rounding doubles is fine, and overflow isn't.
  const mayRound = type === "float64" && dtype === "float32";
  for (const [at, value] of converted.entries()) {
    const isEqual = (value <= data[at] && value >= data[at]) || Number.isNaN(data[at]);
    if (!isEqual && !(mayRound && Number.isFinite(value))) {
      throw new InputError(`${mismatch}, with values that ${dtype} can't hold`);
    }
  }
  return { type: dtype, data: converted, dims };
}

/** As generated code reads it, with at least a byte for each element. @param {TensorLike} tensor */
export function bytesOf({ type, data, dims }) {
  const bytes = new Uint8Array(data.buffer, data.byteOffset, data.byteLength);
  if (!isPacked(type)) return bytes;
  return new Uint8Array(sizeOf(dims)).map((_, at) => (bytes[at >> 1] >> (4 * (at & 1))) & 15);
}

/** The reverse, in memory of its own. @param {string} type @param {Uint8Array} bytes @returns {Data} */
export function dataOf(type, bytes) {
  if (!isPacked(type)) return new (holderOf(type))(bytes.slice().buffer);
  const pairs = new Uint8Array(Math.ceil(bytes.length / 2));
  return pairs.map((_, at) => (bytes[2 * at] & 15) | (bytes[2 * at + 1] << 4));
}
