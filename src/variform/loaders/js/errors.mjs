export class LoadError extends Error {
  name = "LoadError";
}

export class InputError extends Error {
  name = "InputError";
}

export class DeviceError extends Error {
  name = "DeviceError";
}

/** A name, as Python's messages show it. @param {string} name */
export function quoted(name) {
  const escaped = JSON.stringify(name).slice(1, -1).replaceAll('\\"', '"');
  if (name.includes("'") && !name.includes('"')) return `"${escaped}"`;
  return `'${escaped.replaceAll("'", "\\'")}'`;
}

/** @param {readonly (number | string)[]} shape */
export function shapeText(shape) {
  return `[${shape.join(", ")}]`;
}

/** @param {string} purpose @param {number} bytes */
export function outOfMemory(purpose, bytes) {
  return new DeviceError(`out of memory for ${purpose}: ${bytes.toLocaleString("en-US")} bytes`);
}
