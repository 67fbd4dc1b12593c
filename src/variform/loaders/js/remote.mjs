// A model that a worker holds, so that its calls don't hold a page up.

/** @import { Model } from "./model.mjs" */
/** @import { Options, Source } from "./interface.d.mts" */
import { DeviceError, InputError, LoadError } from "./errors.mjs";
import { greeted } from "./workers.mjs";

/** @type {Record<string, typeof LoadError>} */
const ERROR_CLASSES = { DeviceError, InputError, LoadError };

/**
 * Gives null if the worker doesn't start.
 * @param {Source} source @param {Options} options @param {number | undefined} threads
 * @returns {Promise<Model | null>}
 */
export async function loadRemoteModel(
  source,
  { onProgress, signal, variant, entry, verify },
  threads,
) {
  const make = () => new Worker(new URL("./proxy.mjs", import.meta.url), { type: "module" });
  const worker = await greeted(make, null);
  if (!worker) return null;
  /** @type {Map<number, { resolve(value: any): void, reject(error: unknown): void }>} */
  const waiting = new Map();
  let count = 0;
  /** @param {string} method @param {unknown[]} values @returns {Promise<any>} */
  const ask = (method, ...values) =>
    new Promise((resolve, reject) => {
      worker.postMessage({ id: ++count, method, values });
      waiting.set(count, { resolve, reject });
    });
  worker.onmessage = ({ data: { id, value, error, progress } }) => {
    if (progress) return onProgress?.(progress);
    if (error) waiting.get(id)?.reject(new (ERROR_CLASSES[error.name] ?? Error)(error.message));
    else waiting.get(id)?.resolve(value);
    waiting.delete(id);
  };
  worker.onerror = ({ message }) => {
    for (const { reject } of waiting.values())
      reject(new DeviceError(`the worker failed: ${message}`));
    waiting.clear();
  };
  const abort = () => waiting.get(1)?.reject(signal?.reason);
  signal?.addEventListener("abort", abort);
  try {
    const isAddress = typeof source === "string" || source instanceof URL;
    const address = isAddress && new URL(source, document.baseURI).href;
    const sendable = address || (source instanceof Response ? await source.blob() : source);
    signal?.throwIfAborted();
    return {
      facts: await ask("load", sendable, { variant, entry, verify }, threads),
      run: (...values) => ask("run", ...values),
      truncate: (...values) => ask("truncate", ...values),
      copy: (...values) => ask("copy", ...values),
      release: () => ask("release").finally(() => worker.terminate()),
    };
  } catch (error) {
    worker.terminate();
    throw error;
  } finally {
    signal?.removeEventListener("abort", abort);
  }
}
