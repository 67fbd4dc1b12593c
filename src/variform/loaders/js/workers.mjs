// Starting workers. The other threads take the share of one that fails to start.

/** @import { Setup } from "./thread.mjs" */
import { IS_NODE, nodeModule } from "./engine.mjs";
import { serveAsWorker, startThread } from "./thread.mjs";

/** @typedef {{ terminate(): unknown }} Started */

/**
 * Gives the worker once it has answered `message` with true, and else null.
 * @param {() => Worker} make @param {unknown} message
 */
export async function greeted(make, message) {
  let worker;
  try {
    const made = make();
    worker = made;
    const isReady = await new Promise((resolve) => {
      made.onmessage = ({ data }) => resolve(data);
      made.onmessageerror = () => resolve(false);
      made.onerror = (event) => {
        event.preventDefault();
        resolve(false);
      };
      made.postMessage(message);
    });
    if (isReady) return worker;
  } catch {}
  worker?.terminate();
  return null;
}

/** @param {string} port */
function workerText(port) {
  return `(${serveAsWorker})(${port}, ${startThread});`;
}

/** @param {Setup & { serve: number, pool: number }} setup @returns {Promise<Started | null>} */
export async function startWorker(setup) {
  if (IS_NODE) return startNodeWorker(setup);
  // Most bundlers know this spelling, and emit the file.
  const fromFile = () => new Worker(new URL("./worker.mjs", import.meta.url), { type: "module" });
  const worker = await greeted(fromFile, setup);
  if (worker) return worker;
  const address = URL.createObjectURL(new Blob([workerText("self")], { type: "text/javascript" }));
  return greeted(() => new Worker(address), setup).finally(() => URL.revokeObjectURL(address));
}

/** @param {Setup} setup @returns {Promise<Started | null>} */
async function startNodeWorker(setup) {
  try {
    const { Worker } = await nodeModule("worker_threads");
    const text = workerText('require("node:worker_threads").parentPort');
    const worker = new Worker(text, { eval: true, execArgv: [] });
    const isReady = await new Promise((resolve) => {
      worker.once("message", resolve).on("error", () => resolve(false));
      worker.postMessage(setup);
    });
    worker.unref();
    if (isReady) return worker;
    worker.terminate();
  } catch {}
  return null;
}
