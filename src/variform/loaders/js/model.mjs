// From a module's bytes to a model. What goes in and out of one is plain data, which can be posted.

/** @import { Options, Source } from "./interface.d.mts" */
/** @import { EntryPoint } from "./manifest.d.mts" */
import { Archive } from "./archive.mjs";
import { Context } from "./calls.mjs";
import { Download } from "./download.mjs";
import { coreCount } from "./engine.mjs";
import { DeviceError, InputError, quoted } from "./errors.mjs";
import { STACK_BYTES } from "./heap.mjs";
import { chooseVariant, hostOf, placeImages, sharesMemory } from "./images.mjs";
import { POOL } from "./records.mjs";
import { Streams } from "./streams.mjs";
import { startWorker } from "./workers.mjs";

const [MOST_THREADS, MOST_UNASKED_THREADS] = [1024, 8];
const MOST_BALLAST_BYTES = 256 << 20;

/**
 * @template {(...values: never[]) => unknown} Method
 * @typedef {(...values: Parameters<Method>) => Promise<ReturnType<Method>>} Later
 */
/**
 * @typedef {object} Model
 * @property {{ variant: string, threads: number, entry: EntryPoint }} facts
 * @property {Later<Streams["run"]>} run
 * @property {Later<Streams["truncate"]>} truncate
 * @property {Later<Streams["copy"]>} copy
 * @property {() => Promise<void>} release
 */

/**
 * Engines don't count shared memory as a reason to collect garbage, and they do count this. Its
 * pages are never touched.
 * @param {number} bytes
 */
function askForCollection(bytes) {
  try {
    new ArrayBuffer(Math.min(bytes, MOST_BALLAST_BYTES));
  } catch {}
}

/** @param {number | undefined} asked */
async function threadCount(asked) {
  if (!asked) return Math.min(await coreCount(), MOST_UNASKED_THREADS);
  if (Number.isInteger(asked) && asked >= 1 && asked <= MOST_THREADS) return asked;
  throw new DeviceError(`env.wasm.numThreads must be a whole number from 1 to ${MOST_THREADS}`);
}

/**
 * @param {Awaited<ReturnType<typeof placeImages>>} placed
 * @param {number} threads @param {number} serve
 */
function startPool({ heap, setup }, threads, serve) {
  const cell = heap.record(1);
  if (threads === 1) return { cell, starting: [] };
  const pool = heap.record((POOL.lines + threads) * POOL.lineWords);
  heap.setWord(pool, POOL.threads, threads);
  heap.setWord(pool, POOL.lock, heap.record(1));
  heap.setWord(pool, POOL.condition, heap.record(1));
  heap.setWord(cell, 0, pool);
  const stacks = Array.from({ length: threads - 1 }, () => heap.demand(STACK_BYTES, "a stack"));
  const start = (/** @type {number} */ low) =>
    startWorker({ ...setup, stack: low + STACK_BYTES, serve, pool });
  return { cell, starting: stacks.map(start) };
}

/** @param {Archive} archive @param {Options} options @param {number} mostThreads @returns {Promise<Model>} */
async function readModel(archive, options, mostThreads) {
  const manifest = await archive.readManifest();
  const host = hostOf(archive, manifest);
  const names = manifest.entry_points.map(({ name }) => name);
  const position = names.indexOf(options.entry ?? names[0]);
  if (position < 0) {
    const name = quoted(String(options.entry));
    throw new InputError(`no entry point ${name}; there are ${names.join(", ")}`);
  }
  const { variant, globals } = await chooseVariant(archive, host, mostThreads > 1, options.variant);
  const [code, { start, symbols }] = [await archive.read(variant.code), variant.executor];
  const codes = [await archive.read(host.code), code.subarray(0, start), code.subarray(start)];
  const isShared = sharesMemory(codes[2]);
  const placed = await placeImages(archive, codes, isShared);
  const { heap, table } = placed;
  const [hostStart, kernels, executor] = placed.starts;
  const size = await archive.sizeOfWeights();
  const weights = heap.demand(size, "the weights");
  const threads = isShared ? mostThreads : 1;
  const { cell, starting } = startPool(placed, threads, executor + symbols.serve);

  const release = async () => {
    if (starting.length) table.get(executor + symbols.stop)(heap.word(cell, 0));
    await Promise.all(starting.map(async (worker) => (await worker)?.terminate()));
    if (isShared) askForCollection(heap.memory.buffer.byteLength);
  };
  try {
    await archive.readWeights(heap.bytes(weights, size));
    // A page starts no worker while it is busy with a call.
    const workers = (await Promise.all(starting)).filter(Boolean);
    const words = {
      weights,
      kernels,
      executor,
      pool: cell,
      threads,
      globals: heap.record(host.global_words),
    };
    heap.bytes(words.globals, globals.length).set(globals);
    const functions = Object.fromEntries(
      Object.entries(symbols).map(([name, at]) => [name, table.get(executor + at)]),
    );
    const newContext = () => new Context(heap, words, functions, host.draws_entropy);
    const initialized = newContext();
    initialized.call(hostStart + variant.initialize, [], [], []);
    functions.settle(initialized.address);

    const entry = manifest.entry_points[position];
    const streams = new Streams(heap, newContext(), hostStart + variant.functions[position], entry);
    return {
      facts: { variant: variant.name, threads: 1 + workers.length, entry },
      run: async (...values) => streams.run(...values),
      truncate: async (...values) => streams.truncate(...values),
      copy: async (...values) => streams.copy(...values),
      release,
    };
  } catch (error) {
    await release();
    throw error;
  }
}

/** @param {Source} source @param {Options} options @param {number | undefined} threads */
export async function loadModel(source, options, threads) {
  const download = new Download(source, options);
  try {
    const archive = new Archive(download, options.verify !== false);
    return await readModel(archive, options, await threadCount(threads));
  } finally {
    await download.close();
  }
}
