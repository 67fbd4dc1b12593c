// What each thread does. These functions use nothing outside themselves, so that a worker can be
// made from their text where its file can't be had.

/**
 * @typedef {object} Setup
 * @property {WebAssembly.Memory} memory
 * @property {{ module: WebAssembly.Module, base: number }[]} images
 * @property {Record<string, number>} services Each one's number.
 * @property {number} stack Its top.
 */

/**
 * Gives the table of functions, and where each image's start in it. Every thread's is the same.
 * @param {Setup} setup
 * @param {{ allocate(bytes: number): number, free(address: number): void }} [heap]
 */
export async function startThread({ memory, images, services, stack }, heap) {
  let cells = new Int32Array(memory.buffer);
  /** @param {bigint} address */
  const cell = (address) => {
    const at = Number(address) / 4;
    if (!(at + 4 <= cells.length)) cells = new Int32Array(memory.buffer);
    return at;
  };
  /** @param {number} at */
  const lock = (at) => {
    while (Atomics.compareExchange(cells, at, 0, 1));
  };
  let canBlock = true;
  try {
    Atomics.wait(cells, 0, 0, 0);
  } catch {
    canBlock = false; // It is a page's own thread.
  }

  /** @type {(a: bigint, b: bigint, c: bigint, d: bigint, which: bigint) => bigint} */
  const loader = (a, b, _c, _d, which) => {
    const service = Number(which);
    if (service === services.allocate) return BigInt(heap?.allocate(Number(a)) ?? 0);
    if (service === services.free) heap?.free(Number(a));
    else if (service === services.lock) lock(cell(a));
    else if (service === services.clock) {
      const [at, microseconds] = [cell(a), performance.now() * 1000];
      cells[at] = microseconds;
      cells[at + 1] = microseconds / 2 ** 32;
    } else if (service === services.unlock) {
      const at = cell(a);
      Atomics.store(cells, at, 0);
    } else if (service === services.wake) {
      const at = cell(a);
      Atomics.add(cells, at, 1);
      Atomics.notify(cells, at);
    } else if (service === services.wait) {
      const [condition, mutex] = [cell(a), cell(b)];
      const seen = Atomics.load(cells, condition);
      Atomics.store(cells, mutex, 0);
      if (canBlock) Atomics.wait(cells, condition, seen);
      else while (Atomics.load(cells, condition) === seen);
      lock(mutex);
    }
    return 1n;
  };

  const table = new WebAssembly.Table({ initial: 1, element: "anyfunc" });
  const top = new WebAssembly.Global({ value: "i32", mutable: true }, stack);
  const starts = [];
  for (const { module, base } of images) {
    const env = { memory, table, stack: top, base, loader };
    const { exports } = await WebAssembly.instantiate(module, { env });
    starts.push(table.length);
    for (const { name } of WebAssembly.Module.exports(module)) table.grow(1, exports[name]);
  }
  return { table, starts };
}

/**
 * A worker's life: it takes one message, answers, and serves a pool until that is stopped.
 * @param {Pick<MessagePort, "addEventListener"> & { postMessage(isReady: boolean): void }} port
 * @param {typeof startThread} start
 */
export function serveAsWorker(port, start) {
  port.addEventListener("message", async (/** @type {MessageEvent} */ { data }) => {
    const serve = await start(data).then(
      ({ table }) => table.get(data.serve),
      () => null,
    );
    port.postMessage(Boolean(serve));
    serve?.(data.pool);
  });
}
