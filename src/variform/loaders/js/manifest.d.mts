// What the loader reads of `manifest.json`.

import type { Type } from "./interface.d.mts";

export interface Port {
  name: string;
  dtype: Type;
  shape: (number | string)[];
}

export interface EntryPoint {
  name: string;
  inputs: Port[];
  outputs: Port[];
  state?: (Port & { kind: "value" | "length" | "storage" })[];
}

export interface HostVariant {
  name: string;
  code: string;
  executor: { start: number; symbols: Record<string, number> };
  initialize: number;
  functions: number[];
}

export interface Host {
  code: string;
  services_version: number;
  symbols: Record<string, number>;
  global_words: number;
  draws_entropy: boolean;
  variants: HostVariant[];
}

export interface Manifest {
  format_version: number;
  kernel_abi_version: number;
  compiler_version: string;
  entry_points: EntryPoint[];
  hosts?: Record<string, Host>;
  variants: { name: string }[];
}
