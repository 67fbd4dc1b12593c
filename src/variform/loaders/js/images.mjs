// Choosing a variant, and placing its code.

/** @import { Archive } from "./archive.mjs" */
/** @import { Host, Manifest } from "./manifest.d.mts" */
import { engineFeatures } from "./engine.mjs";
import { DeviceError, LoadError, quoted } from "./errors.mjs";
import { Heap, STACK_BYTES } from "./heap.mjs";
import { CONTEXT, CONTEXT_WORDS, SERVICES, SERVICES_VERSION } from "./records.mjs";
import { startThread } from "./thread.mjs";

const MEMORY_IMPORT = new TextEncoder().encode("\x03env\x06memory\x02");
const SHARED = 2;

/** Where an image has the flags of the memory that it imports. @param {Uint8Array} image */
function flagsOffset(image) {
  const start = image.findIndex((_, at) => MEMORY_IMPORT.every((c, n) => image[at + n] === c));
  return start + MEMORY_IMPORT.length;
}

/** @param {Uint8Array} image */
export function sharesMemory(image) {
  return Boolean(image[flagsOffset(image)] & SHARED);
}

/** @param {Archive} archive @param {Uint8Array} image @param {boolean} isShared */
async function compileImage(archive, image, isShared) {
  const copy = image.slice();
  if (isShared) copy[flagsOffset(copy)] |= SHARED;
  try {
    return await WebAssembly.compile(copy);
  } catch (cause) {
    const reason = /** @type {Error} */ (cause).message;
    throw new DeviceError(`this engine refuses the code of ${archive.name}: ${reason}`, { cause });
  }
}

/**
 * Makes a memory with these images in it, and starts them on this thread.
 * @param {Archive} archive @param {Uint8Array[]} codes @param {boolean} isShared
 */
export async function placeImages(archive, codes, isShared) {
  const modules = await Promise.all(codes.map((code) => compileImage(archive, code, isShared)));
  const heap = new Heap(isShared);
  const services = heap.record(Object.keys(SERVICES).length);
  // A function's word is its own position, which comes back as the last argument of `loader`.
  for (let at = SERVICES.allocate; at <= SERVICES.clock; at++) heap.setWord(services, at, at);
  heap.setWord(services, SERVICES.clock_rate, 1e6);
  const images = modules.map((module) => {
    const constants = new Uint8Array(WebAssembly.Module.customSections(module, "constants")[0]);
    const base = heap.demand(constants.length, "the code's constants");
    heap.bytes(base, constants.length).set(constants);
    heap.setWord(base, 0, services);
    return { module, base };
  });
  const setup = { memory: heap.memory, images, services: SERVICES, stack: STACK_BYTES };
  return { heap, setup, ...(await startThread(setup, heap)) };
}

/** @param {Archive} archive @param {Manifest} manifest */
export function hostOf(archive, manifest) {
  const host = manifest.hosts?.["flat-wasm32"];
  if (!host) {
    throw new DeviceError(
      `${archive.name} has no variant for the web; it has ${namesOf(manifest.variants)}. ` +
        "Compile it with --target web",
    );
  }
  if (host.services_version > SERVICES_VERSION) {
    throw new LoadError(
      `${archive.name} has a later version than this package reads. Write the package again ` +
        `with \`variform loader js\` of Variform ${manifest.compiler_version}`,
    );
  }
  return host;
}

/** @param {{ name: string }[]} variants */
function namesOf(variants) {
  return variants.map(({ name }) => name).join(", ");
}

/**
 * Runs the module's own choice, in a memory of its own: the model's depends on the answer.
 * Gives the variant, and the words that the choice has stored in globals.
 * @param {Archive} archive @param {Host} host @param {boolean} wantsThreads @param {string} [forced]
 */
export async function chooseVariant(archive, host, wantsThreads, forced) {
  const { heap, table, starts } = await placeImages(
    archive,
    [await archive.read(host.code)],
    false,
  );
  const features = Object.entries(engineFeatures(wantsThreads || forced !== undefined));
  const bits = features.reduce((sum, [, has], bit) => sum | (Number(has) << bit), 0);
  const [context, globals] = [heap.record(CONTEXT_WORDS), heap.record(host.global_words)];
  heap.setWord(context, CONTEXT.globals, globals);
  heap.setWord(context, CONTEXT.features, bits);
  if (table.get(starts[0] + host.symbols.select)(context, 0, 0)) {
    throw new DeviceError(`${archive.name} has no variant for this engine, which lacks SIMD`);
  }
  const position =
    forced === undefined
      ? heap.word(context, CONTEXT.variant)
      : host.variants.findIndex(({ name }) => name === forced);
  if (position < 0) {
    throw new DeviceError(
      `${archive.name} has no web variant named ${quoted(String(forced))}; ` +
        `it has ${namesOf(host.variants)}`,
    );
  }
  if (!((heap.word(context, CONTEXT.runnable) >> position) & 1)) {
    const lacking = features.filter(([name, has]) => !has && forced?.includes(name));
    throw new DeviceError(
      `this engine can't run the variant ${forced}: it needs ${lacking.map(([name]) => name).join(", ")}`,
    );
  }
  const stored = heap.bytes(globals, 8 * host.global_words).slice();
  return { variant: host.variants[position], globals: stored };
}
