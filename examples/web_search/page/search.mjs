import { tokenizer } from "./tokenizer.mjs";
import { env, InferenceSession, Tensor } from "./variform/variform.mjs";

const [MOST_TOKENS, MOST_RESULTS] = [256, 20];
const element = (id) => document.getElementById(id);
const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

function show(id, text) {
  element(id).textContent = text;
}

function showError(error) {
  show("error", error.message);
  element("error").hidden = false;
}

function showProgress({ loaded, total }) {
  show("download", `${(loaded / 1e6).toFixed(1)} of ${total ? (total / 1e6).toFixed(1) : "?"} MB`);
  if (total) element("progress").value = loaded / total;
}

/** Gives a function from a text to a unit vector: the mean of its tokens' states. */
async function load() {
  // The model runs in a worker, so that typing never waits for it.
  env.wasm.proxy = true;
  const [session, tokens] = await Promise.all([
    InferenceSession.create("minilm.vfm", { onProgress: showProgress }),
    fetch("tokens.json").then((response) => response.json()),
  ]);
  show("variant", session.variant);
  show("threads", `on ${counted(session.threads, "thread")}`);
  const tokenize = tokenizer(tokens, MOST_TOKENS);

  return async (text) => {
    const ids = tokenize(text);
    const row = (values) => new Tensor("int64", values, [1, ids.length]);
    const { last_hidden_state: states } = await session.run({
      input_ids: row(ids),
      attention_mask: row(ids.map(() => 1)),
      token_type_ids: row(ids.map(() => 0)),
    });
    const sum = new Float32Array(states.dims[2]);
    for (let at = 0; at < states.size; at++) sum[at % sum.length] += states.data[at];
    const length = Math.hypot(...sum);
    return sum.map((value) => value / length);
  };
}

function showResults(scored) {
  const items = scored.slice(0, MOST_RESULTS).map(({ score, text }) => {
    const [item, number] = [document.createElement("li"), document.createElement("data")];
    number.value = score;
    number.textContent = score.toFixed(2);
    item.append(number, text);
    return item;
  });
  element("results").replaceChildren(...items);
}

function readInputs() {
  const lines = element("sentences").value.split("\n");
  const sentences = [...new Set(lines.map((line) => line.trim()))].filter(Boolean);
  return { query: element("query").value.trim(), sentences };
}

/** Gives the search. It looks at the page again after each sentence, so no stale work piles up. */
function searcher(embed) {
  const vectors = new Map();
  let isRunning = false;

  async function embedMissing() {
    for (let done = 1, start = performance.now(); ; done++) {
      const { query, sentences } = readInputs();
      const wanted = new Set(query ? [query, ...sentences] : sentences);
      for (const text of vectors.keys()) if (!wanted.has(text)) vectors.delete(text);
      const [text, ...later] = [...wanted].filter((each) => !vectors.has(each));
      if (text === undefined) return { query, sentences };
      vectors.set(text, await embed(text));
      show("time", `${(performance.now() - start).toFixed(1)} ms`);
      const part = later.length ? `${done} of ` : "";
      show("work", `for ${part}${counted(done + later.length, "new sentence")}`);
    }
  }

  return async () => {
    if (isRunning) return;
    isRunning = true;
    element("results").ariaBusy = "true";
    try {
      const { query, sentences } = await embedMissing();
      const score = (text) =>
        vectors.get(query).reduce((sum, value, at) => sum + value * vectors.get(text)[at], 0);
      const scored = query ? sentences.map((text) => ({ score: score(text), text })) : [];
      showResults(scored.sort((a, b) => b.score - a.score));
    } finally {
      isRunning = false;
      element("results").ariaBusy = "false";
    }
  };
}

try {
  const search = searcher(await load());
  document.addEventListener("input", () => search().catch(showError));
  await search();
} catch (error) {
  showError(error);
}
