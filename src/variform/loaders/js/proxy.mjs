// A worker that holds one model for a page. `remote.mjs` is the other side.

/** @import { Model } from "./model.mjs" */
/** @import { Progress } from "./interface.d.mts" */
import { loadModel } from "./model.mjs";

/** @type {Model} */
let model;

/** @param {string} method @param {any[]} values */
async function answer(method, values) {
  if (method !== "load") return Reflect.get(model, method)(...values);
  const [source, options, threads] = values;
  const onProgress = (/** @type {Progress} */ progress) => self.postMessage({ progress });
  model = await loadModel(source, { ...options, onProgress }, threads);
  return model.facts;
}

self.onmessage = async ({ data }) => {
  if (!data) return self.postMessage(true);
  try {
    self.postMessage({ id: data.id, value: await answer(data.method, data.values) });
  } catch (error) {
    const { name, message } = /** @type {Error} */ (error);
    self.postMessage({ id: data.id, error: { name, message } });
  }
};
