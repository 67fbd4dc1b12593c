/** @import { Data, Dims, Type, Values } from "./interface.d.mts" */
import { InputError, shapeText } from "./errors.mjs";

/**
 * @typedef {object} ArrayType
 * @property {number} BYTES_PER_ELEMENT
 * @property {string} name
 */
/** @typedef {ArrayType & (new (source: ArrayBufferLike | number, offset?: number, length?: number) => Data)} Holder */

/** The types that JavaScript has arrays for. @type {Partial<Record<string, Holder>>} */
export const NUMBER_TYPES = {
  float32: Float32Array,
  float64: Float64Array,
  int8: Int8Array,
  uint8: Uint8Array,
  int16: Int16Array,
  uint16: Uint16Array,
  int32: Int32Array,
  uint32: Uint32Array,
  int64: BigInt64Array,
  uint64: BigUint64Array,
  bool: Uint8Array,
  float16: Reflect.get(globalThis, "Float16Array"),
};
const BYTE_TYPES = /^(u?int[24]|float[468]_\w+)$/;

/** @param {string} type @returns {Holder} */
export function holderOf(type) {
  const other = /^b?float16$/.test(type) ? Uint16Array : BYTE_TYPES.test(type) && Uint8Array;
  const holder = (Object.hasOwn(NUMBER_TYPES, type) && NUMBER_TYPES[type]) || other;
  if (!holder) throw new InputError(`a tensor can't have the type ${type}`);
  return holder;
}

/** As in ONNX Runtime, these have two elements in a byte. @param {string} type */
export function isPacked(type) {
  return type === "int4" || type === "uint4";
}

/** @param {Dims} dims */
export function sizeOf(dims) {
  return dims.reduce((product, size) => product * size, 1);
}

/** In a model's memory, where no type is packed. @param {string} type @param {Dims} dims */
export function bytesIn(type, dims) {
  return sizeOf(dims) * holderOf(type).BYTES_PER_ELEMENT;
}

/** Numbers, as an array of a type that can compute. @param {string} type @param {Iterable<number | bigint | boolean>} values */
export function fromValues(type, values) {
  const Holder = holderOf(type);
  if (!NUMBER_TYPES[type]) throw new InputError(`a ${type} tensor needs its bits in a typed array`);
  const listed = [...values];
  const data = /** @type {Record<number, number | bigint>} */ (new Holder(listed.length));
  const convert = type.endsWith("int64") ? BigInt : type === "bool" ? truth : Number;
  for (const [at, value] of listed.entries()) data[at] = convert(value);
  return /** @type {Data} */ (data);
}

/** @param {number | bigint | boolean} value */
function truth(value) {
  return value ? 1 : 0;
}

/** Its class's name, which also serves for an array from another realm. @param {unknown} data */
function classOf(data) {
  return ArrayBuffer.isView(data) ? Reflect.get(data, Symbol.toStringTag) : undefined;
}

/** @param {unknown} data @returns {Type} */
function typeOfData(data) {
  if (Array.isArray(data) && typeof data[0] === "boolean") return "bool";
  const name = classOf(data)?.replace("Clamped", "");
  const found = name && Object.keys(NUMBER_TYPES).find((type) => NUMBER_TYPES[type]?.name === name);
  if (!found) throw new InputError("a tensor needs a type, or a typed array to take it from");
  return /** @type {Type} */ (found);
}

/** Throws unless they make a tensor. @param {string} type @param {Data} data @param {Dims} dims */
export function checkTensor(type, data, dims) {
  const [wanted, given] = [holderOf(type).name, classOf(data)?.replace("Clamped", "")];
  if (given !== wanted && !(type === "float16" && given === "Uint16Array")) {
    throw new InputError(`the data of a ${type} tensor must be a ${wanted}`);
  }
  if (!Array.isArray(dims) || !dims.every((size) => Number.isSafeInteger(size) && size >= 0)) {
    throw new InputError("a tensor's dims must be an array of whole numbers");
  }
  const length = Math.ceil(sizeOf(dims) / (isPacked(type) ? 2 : 1));
  if (data.length !== length) {
    throw new InputError(
      `a tensor of shape ${shapeText(dims)} needs data of length ${length}, not ${data.length}`,
    );
  }
}

export class Tensor {
  location = /** @type {const} */ ("cpu");

  /** @param {[Type, Data | Values, Dims?] | [Data | Values, Dims?]} given */
  constructor(...given) {
    const [type, values, dims] = /** @type {[Type, Data | Values, Dims?]} */ (
      typeof given[0] === "string" ? given : [typeOfData(given[0]), ...given]
    );
    this.type = type;
    this.data = Array.isArray(values) ? fromValues(type, values) : /** @type {Data} */ (values);
    this.dims = dims ?? [this.data?.length];
    checkTensor(type, this.data, this.dims);
    this.size = sizeOf(this.dims);
  }

  get cpuData() {
    return this.data;
  }

  async getData() {
    return this.data;
  }

  /** @param {Dims} dims */
  reshape(dims) {
    return new Tensor(this.type, this.data, dims);
  }

  dispose() {}
}
