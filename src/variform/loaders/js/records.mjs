// The positions of words in the records that the loader shares with generated code.

/** @template {string} Name @param {Name[]} names */
function positions(...names) {
  return /** @type {Record<Name, number>} */ (
    Object.fromEntries(names.map((name, position) => [name, position]))
  );
}

export const SERVICES_VERSION = 1;
// biome-ignore format: a word a line would hide the order
export const SERVICES = positions(
  "convention", "allocate", "free", "copy", "fill", "lock", "unlock", "wait", "wake", "give_way",
  "clock", "clock_id", "clock_rate", "advise", "huge_pages",
);
// biome-ignore format: likewise
export const CONTEXT = positions(
  "globals", "weights", "kernels", "executor", "pool", "threads", "notify", "features",
  "variant", "runnable", "message", "first_number", "second_number",
);
export const CONTEXT_WORDS = 32;
// biome-ignore format: likewise
export const REQUEST = positions(
  "context", "function", "outputs", "poll_interval", "is_observed", "seed", "inputs",
);
export const STATUS = positions("ok", "bad_input", "mismatch", "device_failed");
export const POOL = { threads: 3, lock: 6, condition: 7, lines: 6, lineWords: 16 };
