// What this engine can do.

export const IS_NODE = Boolean(globalThis.process?.versions?.node) && !("document" in globalThis);

/** Its name is put together here, so that bundlers leave it alone. @param {string} name */
export async function nodeModule(name) {
  const specifier = ["node", name].join(":");
  return (
    process.getBuiltinModule?.(specifier) ??
    (await import(/* webpackIgnore: true */ /* @vite-ignore */ specifier))
  );
}

/** Whether a function of these instructions is valid. @param {number[]} code */
function accepts(code) {
  const start = [0, 0x61, 0x73, 0x6d, 1, 0, 0, 0, 1, 4, 1, 0x60, 0, 0, 3, 2, 1, 0];
  const body = [0, ...code, 0x0b];
  return WebAssembly.validate(
    Uint8Array.of(...start, 10, body.length + 2, 1, body.length, ...body),
  );
}

/**
 * In the order of their bits in a context.
 * @param {boolean} wantsThreads
 */
export function engineFeatures(wantsThreads) {
  const [zeros, madd, drop] = [[0x41, 0, 0xfd, 0x11], [0xfd, 0x85, 0x02], 0x1a];
  const isIsolated = globalThis.crossOriginIsolated ?? true;
  const hasThreads = isIsolated && "SharedArrayBuffer" in globalThis;
  return {
    simd128: accepts([...zeros, drop]),
    "relaxed-simd": accepts([...zeros, ...zeros, ...zeros, ...madd, drop]),
    atomics: wantsThreads && hasThreads && (IS_NODE || "Worker" in globalThis),
  };
}

/** @returns {Promise<number>} */
export async function coreCount() {
  if (!IS_NODE) return globalThis.navigator?.hardwareConcurrency ?? 1;
  return (await nodeModule("os")).availableParallelism();
}
