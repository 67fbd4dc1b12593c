/** The array that holds each type's elements. Floats that JavaScript lacks are held as bits. */
export interface DataTypes {
  float32: Float32Array;
  float64: Float64Array;
  /** A `Float16Array` where the engine has one. */
  float16: Uint16Array;
  bfloat16: Uint16Array;
  int8: Int8Array;
  uint8: Uint8Array;
  int16: Int16Array;
  uint16: Uint16Array;
  int32: Int32Array;
  uint32: Uint32Array;
  int64: BigInt64Array;
  uint64: BigUint64Array;
  bool: Uint8Array;
  /** Two elements in a byte, the first in its low half. */
  int4: Uint8Array;
  uint4: Uint8Array;
  int2: Uint8Array;
  uint2: Uint8Array;
  float8_e4m3fn: Uint8Array;
  float8_e4m3fnuz: Uint8Array;
  float8_e5m2: Uint8Array;
  float8_e5m2fnuz: Uint8Array;
  float8_e8m0fnu: Uint8Array;
  float6_e2m3fn: Uint8Array;
  float6_e3m2fn: Uint8Array;
  float4_e2m1fn: Uint8Array;
}
export type Type = keyof DataTypes;
export type Data = DataTypes[Type];
export type Dims = readonly number[];
export type Values = readonly (number | bigint | boolean)[];

/** Dense and row-major. */
export class Tensor<T extends Type = Type> {
  constructor(type: T, data: DataTypes[T] | Uint8ClampedArray | Values, dims?: Dims);
  constructor(data: DataTypes[T] | Uint8ClampedArray | readonly boolean[], dims?: Dims);
  readonly type: T;
  readonly data: DataTypes[T];
  readonly dims: Dims;
  readonly size: number;
  readonly location: "cpu";
  getData(): Promise<DataTypes[T]>;
  reshape(dims: Dims): Tensor<T>;
  /** Does nothing: a tensor is an ordinary object. */
  dispose(): void;
}
export type TypedTensor<T extends Type> = Tensor<T>;

export interface TensorLike {
  readonly type: Type;
  readonly data: Data;
  readonly dims: Dims;
}
export type Feeds = Readonly<Record<string, TensorLike>>;
export type Results = Record<string, Tensor>;
/** The outputs to give: their names, or for each a tensor to fill or null. */
export type Fetches = readonly string[] | Readonly<Record<string, Tensor | null>>;

export interface ValueMetadata {
  readonly name: string;
  readonly isTensor: true;
  readonly type: Type;
  /** A size, or a name or formula that each call gives a value. */
  readonly shape: readonly (number | string)[];
}

export interface Progress {
  /** Bytes so far. */
  loaded: number;
  /** 0 until it is known. It equals `loaded` in the last report. */
  total: number;
}

/** An address, in Node also a path, or the module itself. */
export type Source = string | URL | ArrayBufferLike | ArrayBufferView | Blob | Response;

/** ONNX Runtime's other options are accepted, and have no effect. */
export interface Options {
  onProgress?: (progress: Progress) => void;
  /** Stops the download. */
  signal?: AbortSignal;
  /** In place of the first variant that the engine can run. */
  variant?: string;
  /** In place of the module's first entry point. */
  entry?: string;
  /** `false` skips the checksum of the weights. */
  verify?: boolean;
  [option: string]: unknown;
}

/** Calls that share the state of a model that was compiled with `--state`. */
export interface Stream {
  /** How many entries have been appended to its cache: for a decoder, the tokens so far. */
  readonly length: number;
  /** A call that fails leaves the state as it was. */
  run(feeds: Feeds, fetches?: Fetches): Promise<Results>;
  /** Forgets what was appended after the first `length` entries. */
  truncate(length: number): Promise<void>;
  /** Starts afresh, and frees the state. */
  reset(): Promise<void>;
  /** It goes on from the same state, and shares none of it. */
  copy(): Promise<Stream>;
}

export class InferenceSession {
  private constructor();
  static create(source: Source, options?: Options): Promise<InferenceSession>;
  static create(
    buffer: ArrayBufferLike,
    byteOffset: number,
    byteLength?: number,
    options?: Options,
  ): Promise<InferenceSession>;
  readonly inputNames: readonly string[];
  readonly outputNames: readonly string[];
  readonly inputMetadata: readonly ValueMetadata[];
  readonly outputMetadata: readonly ValueMetadata[];
  /** Such as "web+relaxed-simd+atomics". */
  readonly variant: string;
  /** How many threads work on a call. */
  readonly threads: number;
  run(feeds: Feeds, fetches?: Fetches | object, options?: object): Promise<Results>;
  /** `run` starts afresh, and keeps no state. */
  stream(): Stream;
  /** Ends its threads, and leaves its memory to the garbage collector. */
  release(): Promise<void>;
}

export namespace InferenceSession {
  export type FeedsType = Feeds;
  export type ReturnType = Results;
  export type OnnxValueMapType = Results;
  export type SessionOptions = Options;
}

/** It is read when a session is created. ONNX Runtime's other settings have no effect. */
export interface Env {
  wasm: {
    /** By default, or with 0, one for each core up to 8. Only 1 in a page that isn't isolated. */
    numThreads?: number;
    /** In a page, runs each session in a worker, so that a call doesn't hold the page up. */
    proxy?: boolean;
    [setting: string]: unknown;
  };
  [setting: string]: unknown;
}
export const env: Env;

/** The module is missing, damaged, or of a later version. */
export class LoadError extends Error {}
/** The arguments don't fit the model. */
export class InputError extends Error {}
/** No variant suits the engine, or memory is short. */
export class DeviceError extends Error {}

declare const variform: {
  InferenceSession: typeof InferenceSession;
  Tensor: typeof Tensor;
  env: Env;
};
export default variform;
