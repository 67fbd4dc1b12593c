// A script as one is written for ONNX Runtime Web. The tests check its types, and bundle it.

import * as ort from "variform";

const options: ort.InferenceSession.SessionOptions = {
  executionProviders: ["wasm"],
  graphOptimizationLevel: "all",
};
ort.env.wasm.numThreads = 2;
ort.env.wasm.wasmPaths = "/unused/";
ort.env.wasm.proxy = location.search === "?proxy";
ort.env.logLevel = "error";

const session = await ort.InferenceSession.create("/model.vfm", options);
const feeds: Record<string, ort.Tensor> = {
  ids: new ort.Tensor("int64", BigInt64Array.of(1n, 2n, 3n), [1, 3]),
  image: new ort.Tensor(new Float32Array(243).fill(0.5), [1, 3, 9, 9]),
};
const results = await session.run(feeds);
const text = results[session.outputNames[0]].data as Float32Array;
await session.release();
// @ts-expect-error: the types are real.
ort.env.wasm.numThreads = "many";
document.title = JSON.stringify([session.variant, session.threads, [...text]]);
